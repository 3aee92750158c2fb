// Package queuesource reads a RabbitMQ queue for a move or a scan. Messages that are not acked return to the queue
// in their order, and are never taken past a quorum queue's delivery limit.
package queuesource

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/wait"
)

// Mode is what a reader does with the messages that stay in the queue.
type Mode int

const (
	// Hold leaves them unacked, and requeues them at the end. It changes to Republish where holding would do harm.
	Hold Mode = iota
	// ReadOnly is Hold for a scan: where holding would do harm, the scan ends.
	ReadOnly
	// Republish publishes them to the tail of the queue in order, which resets their delivery counts.
	Republish
)

const (
	// After a lost connection, the ready count must be unchanged for this long before it is trusted.
	stableCountInterval = 500 * time.Millisecond
	// A quorum queue with a new leader may report 0 messages for this long.
	emptyCountTimeout = 10 * time.Second
	// minPassInterval is the pause between two passes of a move that follows a queue.
	minPassInterval = 500 * time.Millisecond
)

// Queue describes the queue to read, as the plan found it.
type Queue struct {
	Client    *broker.Client
	Info      management.Queue
	PolicySet management.PolicySet
	Settings  management.Settings
	Count     broker.Count
	// Connect returns the connection to consume on, which holds the lock. It never publishes,
	// so that an alarm cannot block its acks.
	Connect func(context.Context) (*amqpconn.Conn, error)
	// Marker is what earlier sessions recorded about the delivery counts.
	Marker DeliveryMarker
	// CanDeclareMarkers is set if the user may declare the marker queues.
	CanDeclareMarkers bool
	// RescuePathPrefix starts the name of each file in which messages at their delivery limit are saved.
	RescuePathPrefix string
	// OverriddenGuards apply to republished messages.
	OverriddenGuards []string
}

func (q *Queue) isQuorum() bool { return q.Info.Type == "quorum" }

// Source is a move.Source for one move or scan of a Queue.
type Source struct {
	*Queue
	Mode Mode
	// LimitsPriorityScan ends a ReadOnly scan early if it would put prioritized messages ahead of later arrivals.
	LimitsPriorityScan bool
	// MayAutoRepublish makes a ReadOnly scan check whether the queue qualifies for an automatic republish.
	MayAutoRepublish bool

	// Report describes the last session.
	Report Report

	current atomic.Pointer[reader]
	// channelLimit yields nil if the user has no max-channels limit.
	channelLimit *async.Future[*management.LimitUsage]
	// republishesNextPass is set after a hold limit that another pass in Hold mode would reach again.
	republishesNextPass bool
	passDelay           time.Duration
	hasLostConnection   bool
	hasSeenConsumers    atomic.Bool
}

// Report is what a session found out about the messages that it left in the queue.
type Report struct {
	// NeedsRepublish is set if they have used half of the delivery limit.
	NeedsRepublish bool
	// CanAutoRepublish is set if the scan read the whole queue, and a republish would change no message.
	CanAutoRepublish bool
	// HasSeenAtLimit is set if one had reached the delivery limit.
	HasSeenAtLimit bool
}

// Name returns the queue's name.
func (s *Source) Name() string { return s.Info.Name }

// CountArrivals returns the number of messages that have entered the queue during the current session.
func (s *Source) CountArrivals(ctx context.Context) (int64, error) {
	return s.current.Load().countArrivals(ctx)
}

// Open starts a session.
func (s *Source) Open(ctx context.Context, abort func(error)) (move.Reader, error) {
	if s.passDelay > 0 {
		if err := wait.Sleep(ctx, s.passDelay); err != nil {
			return nil, err
		}
	}
	s.requestChannelLimit(ctx)
	conn, err := s.Connect(ctx)
	if err != nil {
		return nil, err
	}
	r := newReader(s, conn, abort)
	r.channels.preopenFirstChannels()
	count, err := s.fetchInitialCount(ctx, conn)
	if err == nil {
		err = s.checkCanOpen(count)
	}
	if err == nil {
		err = r.channels.reserveChannels(count.Ready)
	}
	if err != nil {
		close(r.closing)
		r.channels.closeUnused()
		return nil, err
	}
	r.startSession(ctx, count)
	s.current.Store(r)
	return r, nil
}

// checkCanOpen returns a permanent error if a new session cannot read the queue, whose current count is count.
func (s *Source) checkCanOpen(count broker.Count) error {
	if s.current.Load() == nil && s.isQuorum() && s.Settings.SingleActive && count.Consumers > 0 {
		return move.NewPermanentError("queue %q delivers only to its single active consumer; stop its consumers first", s.Name())
	}
	// Another session would read the copies too, and would report success with the queue's order rotated.
	if previous := s.current.Load(); s.Mode == Republish && previous != nil && previous.tail.publishedCount.Load() > 0 {
		return move.NewPermanentError("the republish of queue %q was interrupted, so the messages that it had republished are now behind the others; "+
			"rerun the command to reset the remaining delivery counts", s.Name())
	}
	return nil
}

func (s *Source) fetchInitialCount(ctx context.Context, conn *amqpconn.Conn) (broker.Count, error) {
	count, err := s.Client.FetchVerifiedCount(ctx, conn, s.Info)
	if errors.Is(err, brokererr.ErrNotFound) {
		if _, err := s.Client.FetchQueue(ctx, s.Name()); errors.Is(err, brokererr.ErrNotFound) {
			return count, move.PermanentError{Err: err}
		}
	}
	if err != nil || !s.hasLostConnection {
		return count, err
	}
	// The broker is still requeueing what the lost connection held.
	for start := time.Now(); time.Since(start) < emptyCountTimeout; {
		if err := wait.Sleep(ctx, stableCountInterval); err != nil {
			return count, err
		}
		previous := count.Ready
		count, err = s.Client.FetchVerifiedCount(ctx, conn, s.Info)
		if err != nil {
			return count, err
		}
		if count.Ready == previous && count.Ready > 0 {
			break
		}
	}
	s.hasLostConnection = false
	return count, nil
}
