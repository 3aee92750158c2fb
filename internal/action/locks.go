package action

import (
	"context"
	"errors"
	"fmt"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/jobcontrol"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/move"
)

// The values of the lockKind parameter of NewJob.
const (
	MessagesLock  = lock.KindMessages
	ConsumersLock = lock.KindConsumers
)

// queueLock is the part of *lock.Lock that a job uses.
type queueLock interface {
	PrefetchConn(context.Context)
	Connect(context.Context) (*amqpconn.Conn, error)
	Conn() *amqpconn.Conn
	FetchClusterName(context.Context) (string, error)
	Acquire(context.Context) error
	QueueName() string
	Release()
}

// lockSet is the locks of one job.
type lockSet struct {
	// kind is the lockKind parameter of NewJob.
	kind   string
	source queueLock
	// sourceErr is the reason why the queue of source could not be declared, or nil.
	sourceErr error
	// destinations has a lock for each destination that has a length limit, by queue name.
	destinations map[string]queueLock
}

func (s *lockSet) isSourceHeld() bool { return s.source.QueueName() != "" }

func (s *lockSet) releaseAll() {
	for _, destination := range s.destinations {
		destination.Release()
	}
	s.source.Release()
}

// acquireLock converts the errors of target.Acquire that belong to a guard to a *RefusalError. It returns lock.ErrNoPermission unchanged.
func acquireLock(ctx context.Context, target queueLock) error {
	return convertLockError(target.Acquire(ctx))
}

func convertLockError(err error) error {
	if _, isHeld := errors.AsType[*lock.HeldError](err); isHeld {
		return &RefusalError{GuardLocked, err.Error()}
	}
	if errors.Is(err, lock.ErrDifferentCluster) {
		return &RefusalError{GuardSameCluster, err.Error()}
	}
	return err
}

// Holder returns the job's identity as it is stored in the arguments of the queues that it declares.
func (j *Job) Holder() lock.Holder {
	return lock.Holder{ID: j.ID, Action: j.Plan.Action, Queue: j.Plan.Queue, Actor: j.Identity.Actor, Machine: j.Identity.Machine,
		Reason: j.Reason, Since: j.lifecycle.startedAt}
}

func (j *Job) newLockSet(kind string) lockSet {
	listener := &jobcontrol.Listener{Client: j.Client, JobID: j.ID, Control: j.Control, StopJob: j.Stop, OnPauseChange: j.logPauseChange}
	source := &lock.Lock{Client: j.Client, Kind: kind, Holder: j.Holder(), Subscriber: listener}
	return lockSet{kind: kind, source: source, destinations: map[string]queueLock{}}
}

func (j *Job) logPauseChange(command jobcontrol.Command, sender string) {
	note := j.newRecord(audit.Note)
	note.ID, note.Reason = audit.NewID(), ""
	note.Summary = fmt.Sprintf("%s told %s %s to %s.", sender, j.Plan.Action, j.ID, command)
	// If the log is not writable, the write of the outcome reports it.
	debuglog.IgnoreError("log a job control command", j.Log.Append(note))
}

// connectWithLock returns the job's connection, and acquires the lock again if that connection was lost.
// A lock that cannot be declared is not an error here, because the no-lock guard has already handled it.
func (j *Job) connectWithLock(ctx context.Context) (*amqpconn.Conn, error) {
	err := acquireLock(ctx, j.locks.source)
	if lock.IsUndeclarable(err) {
		debuglog.IgnoreError("acquire the lock", err)
		j.locks.sourceErr, err = err, nil
	}
	return j.locks.source.Conn(), err
}

// LockDestination takes the message lock of a queue on client's vhost until the job is closed. A second job, or a scan
// that holds messages unacked, would invalidate the capacity that the move has measured. It is idempotent.
func (j *Job) LockDestination(ctx context.Context, client *broker.Client, queue string) error {
	if client == j.Client && queue == j.Plan.Queue {
		return nil
	}
	if j.locks.destinations[queue] == nil {
		holder := j.Holder()
		holder.Queue = queue
		j.locks.destinations[queue] = &lock.Lock{Client: client, Kind: lock.KindMessages, Holder: holder, IsDestination: true}
	}
	err := acquireLock(ctx, j.locks.destinations[queue])
	if lock.IsUndeclarable(err) {
		if j.Plan.IsOverridden(GuardNoLock) {
			return nil
		}
		err = &RefusalError{GuardNoLock, describeMissingLock(err, client.User(), queue)}
	}
	if _, isRefusal := errors.AsType[*RefusalError](err); isRefusal {
		return move.PermanentError{Err: err}
	}
	return err
}

func describeMissingLock(cause error, user, queue string) string {
	if errors.Is(cause, brokererr.ErrLimit) {
		return fmt.Sprintf("queue %s cannot be locked against a concurrent action, because %v", queue, cause)
	}
	return fmt.Sprintf("user %q may not declare spillway.* queues, so queue %s cannot be locked against a concurrent action; "+
		"run `spillway doctor` to see the missing permission", user, queue)
}
