package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	leaseExpiryArgument = "x-expires"
	// leaseDuration is how long the lease of a killed process remains.
	leaseDuration = 30 * time.Second
	// leaseRenewalInterval allows several renewals to fail. It is also the delay before a job detects that its lease was deleted.
	leaseRenewalInterval = 3 * time.Second
)

// Lease is a lock for a job that has no AMQP connection. The management API cannot declare an exclusive queue, so a lease is
// a queue with the lock's name that expires unless its holder declares it again. It is not safe for concurrent use.
type Lease struct {
	// Lock provides Client, Kind and Holder. It is never acquired.
	Lock Lock
	// DialErr is the reason why there is no AMQP connection.
	DialErr error
	// StopJob is called from another goroutine if the lease has expired or was deleted.
	StopJob func(reason string)

	queueName   string
	stopRenewal func()
}

// QueueName returns the name of the lease's queue, or "" if the lease is not held.
func (l *Lease) QueueName() string { return l.queueName }

// PrefetchConn does nothing.
func (l *Lease) PrefetchConn(context.Context) {}

// Conn returns nil.
func (l *Lease) Conn() *amqpconn.Conn { return nil }

// Connect returns DialErr.
func (l *Lease) Connect(context.Context) (*amqpconn.Conn, error) { return nil, l.DialErr }

// FetchClusterName returns "", because no AMQP server reports a name.
func (l *Lease) FetchClusterName(context.Context) (string, error) { return "", nil }

// Acquire takes the lease unless it is held already. Its errors are those of Lock.Acquire.
func (l *Lease) Acquire(ctx context.Context) error {
	if l.queueName != "" {
		return nil
	}
	for index := range nameCount {
		name := l.Lock.buildQueueName(index)
		queue, err := l.declareIfAbsent(ctx, name)
		switch {
		case err != nil:
			return err
		case !isAvailable(queue):
			continue
		case ParseHolder(queue).ID != l.Lock.Holder.ID:
			return l.Lock.newHeldError(ParseHolder(queue))
		}
		l.queueName = name
		l.stopRenewal = wait.RunPeriodically(context.WithoutCancel(ctx), leaseRenewalInterval, func(ctx context.Context) { l.renewLease(ctx, name) })
		err = l.Lock.checkNoOtherHolder(ctx, index)
		if err != nil {
			l.Release()
		}
		return err
	}
	return l.Lock.newHeldError(Holder{})
}

// declareIfAbsent returns the queue, whose arguments name the job that declared it first.
// It does not declare an existing queue, because that would renew the lease of a killed process.
func (l *Lease) declareIfAbsent(ctx context.Context, name string) (management.Queue, error) {
	queue, err := l.Lock.Client.FetchQueueDepth(ctx, name)
	if !errors.Is(err, brokererr.ErrNotFound) {
		return queue, err
	}
	declareErr := l.declareQueue(ctx, name)
	switch {
	case errors.Is(declareErr, brokererr.ErrForbidden):
		return queue, ErrNoPermission
	case errors.Is(declareErr, brokererr.ErrLimit):
		return queue, newQueueLimitError(declareErr)
	}
	// The declaration fails if another job has taken the lock over AMQP in the meantime.
	queue, err = l.Lock.Client.FetchQueueDepth(ctx, name)
	if err != nil {
		return queue, fmt.Errorf("cannot lock queue %s through the management API: %w", l.Lock.Holder.Queue, errors.Join(declareErr, err))
	}
	return queue, nil
}

func (l *Lease) declareQueue(ctx context.Context, name string) error {
	arguments := l.Lock.buildArguments()
	arguments[leaseExpiryArgument] = leaseDuration.Milliseconds()
	return l.Lock.Client.DeclareQueue(ctx, name, management.Definition(arguments))
}

// checkOwnership reports whether the queue exists and belongs to this job.
func (l *Lease) checkOwnership(ctx context.Context, name string) (bool, error) {
	queue, err := l.Lock.Client.FetchQueueDepth(ctx, name)
	if errors.Is(err, brokererr.ErrNotFound) {
		return false, nil
	}
	return err == nil && ParseHolder(queue).ID == l.Lock.Holder.ID, err
}

func (l *Lease) renewLease(ctx context.Context, name string) {
	isOwner, err := l.checkOwnership(ctx, name)
	if isOwner {
		// A cancelled request could arrive after Release, and declare the queue again.
		err = l.declareQueue(context.WithoutCancel(ctx), name)
	} else if err == nil {
		l.StopJob("its lock expired, or was deleted by `spillway jobs stop`")
	}
	debuglog.IgnoreError("renew the lease", err)
}

// Release deletes the lease if it is held. Acquire may be called again.
func (l *Lease) Release() {
	if l.queueName == "" {
		return
	}
	l.stopRenewal()
	ctx, cancel := context.WithTimeout(context.Background(), leaseRenewalInterval+releaseTimeout)
	defer cancel()
	isOwner, err := l.checkOwnership(ctx, l.queueName)
	if isOwner {
		err = l.Lock.Client.DeleteQueue(ctx, l.queueName)
	}
	debuglog.IgnoreError("delete the lease", err)
	l.queueName = ""
}
