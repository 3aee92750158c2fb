package action

import (
	"context"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/observe"
)

// loggedPointCount is the number of samples in an audit record: five minutes at the broker's 5 s interval.
const loggedPointCount = 60

// Observation is a queue's time series and its verdict.
type Observation struct {
	Queue   *diagnose.Queue
	Verdict *diagnose.Verdict
}

// DiagnoseQueues fetches and classifies queues. The result omits a queue that cannot be read.
func (e *Environment) DiagnoseQueues(ctx context.Context, queues ...string) map[string]Observation {
	observations := map[string]Observation{}
	snapshot, err := observe.New(e.Client, observe.Scope{}).FetchQueues(ctx, queues)
	if err != nil {
		debuglog.IgnoreError("fetch queues for diagnosis", err)
		return observations
	}
	for _, verdict := range diagnose.Classify(snapshot, e.ClassifierOptions) {
		for i := range snapshot.Queues {
			if snapshot.Queues[i].Name == verdict.Name {
				observations[verdict.Name] = Observation{&snapshot.Queues[i], verdict}
			}
		}
	}
	return observations
}

// ObserveOnce diagnoses queue on the first call, and caches the result. Its fields are nil if the queue could not be read.
func (j *Job) ObserveOnce(ctx context.Context, queue string) Observation {
	observation, err := j.requestObservation(ctx, queue).Wait()
	debuglog.IgnoreError("diagnose queue "+queue, err)
	return observation
}

// PrefetchObservations starts ObserveOnce for each of queues. Guards read the results, so call it only after the lock is acquired.
// It does nothing on a broker without statistics, where each diagnosis opens an AMQP connection.
func (j *Job) PrefetchObservations(ctx context.Context, queues ...string) {
	policySet, err := j.Router().FetchPolicySet(ctx)
	debuglog.IgnoreError("fetch the statistics mode", err)
	if err != nil || !policySet.HasHistory() {
		return
	}
	for _, queue := range queues {
		j.requestObservation(ctx, queue)
	}
}

func (j *Job) requestObservation(ctx context.Context, queue string) *async.Future[Observation] {
	if j.cache.observations[queue] == nil {
		j.cache.observations[queue] = async.Start(func() (Observation, error) { return j.DiagnoseQueues(ctx, queue)[queue], ctx.Err() })
	}
	return j.cache.observations[queue]
}

// ToAuditRecord returns the verdict and the last loggedPointCount samples in the format of the audit log.
func (o Observation) ToAuditRecord() audit.QueueObservation {
	record := audit.QueueObservation{Queue: o.Verdict.Name, State: string(o.Verdict.State), Cause: string(o.Verdict.Cause), Summary: o.Verdict.Summary}
	record.Since, record.OldestSeconds, record.Depth = o.Verdict.Since, o.Verdict.OldestSeconds, o.Verdict.Depth()
	points := o.Queue.Points()
	for _, point := range points[max(0, len(points)-loggedPointCount):] {
		record.Curve = append(record.Curve, [4]float64{float64(point.At.Unix()), roundToTenth(point.In), roundToTenth(point.Out), point.Depth})
	}
	return record
}

func roundToTenth(value float64) float64 { return float64(int64(value*10+0.5)) / 10 }
