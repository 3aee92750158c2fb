package action

import (
	"context"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/lock"
)

// APIChange is a Change that may not need an AMQP connection.
type APIChange interface {
	// WorksWithoutAMQP reports whether the management API is sufficient for Plan and Apply.
	WorksWithoutAMQP() bool
}

// fetchAMQPClusterName returns the cluster name that the AMQP server reports. If there can be no AMQP connection and change
// needs none, it returns "", and the job continues with the management API alone and a lease in place of its lock.
func (j *Job) fetchAMQPClusterName(ctx context.Context, change Change) (string, error) {
	name, err := j.locks.source.FetchClusterName(ctx)
	apiChange, isAPIChange := change.(APIChange)
	if broker.IsAMQPUnavailable(err) && isAPIChange && apiChange.WorksWithoutAMQP() {
		j.Notify("Continuing with the management API alone: " + err.Error())
		j.locks.source = &lock.Lease{Lock: lock.Lock{Client: j.Client, Kind: j.locks.kind, Holder: j.Holder()}, DialErr: err, StopJob: j.Stop}
		j.Router().IsAPIOnly = true
		return "", nil
	}
	return name, err
}
