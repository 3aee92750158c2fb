// Package amqpsink publishes moved messages to queues. It stays within each destination's length limits,
// reads the destination's settings again during the move, and reconciles confirms with the broker's counts.
package amqpsink

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

// monitorInterval is the time between two reads of the policies, and between two reconciliations.
const monitorInterval = 200 * time.Millisecond

// Sink is a move.Sink for the queues of one vhost.
type Sink struct {
	Router  *routing.Router
	Control *move.Control
	// LockQueue keeps other Spillway jobs away from a destination that has a length limit. It must be idempotent.
	LockQueue func(ctx context.Context, queue string) error
	// ReservedPublisher is used for the first session. It may be nil.
	ReservedPublisher *async.Reservation[*Publisher]

	publisher    *Publisher
	stopMonitors []func()
	// hasPublishFailed is set if a route may have changed.
	hasPublishFailed atomic.Bool
	// settingsErr and shortfallErr end the move. The second also stops acks.
	settingsErr, shortfallErr atomic.Pointer[error]
	// verification is closed when a suspected shortfall has been checked. It is nil at other times.
	verification atomic.Pointer[chan struct{}]

	mu           sync.Mutex
	policySet    management.PolicySet
	destinations map[string]*destination
}

// destination is the state of one queue for the whole move.
type destination struct {
	// initial is the queue as it was before the first message was sent.
	initial *routing.Destination
	// settings is replaced when a length limit changes.
	settings atomic.Pointer[management.Settings]

	sentCount, confirmedCount, failedCount atomic.Int64
	hasExpiringMessages                    atomic.Bool

	capacity   capacity         // used by Send only
	reconciler reconcilerState  // used by the reconciliation monitor, then by Reconcile
	info       management.Queue // used by the settings monitor only
	infoReadAt time.Time
}

// Open connects, and starts the monitors. After a reconnect it fails until every destination is available.
func (s *Sink) Open(ctx context.Context) error {
	if s.hasPublishFailed.Swap(false) {
		s.Router.InvalidateCache()
	}
	rules, err := s.Router.FetchPolicySet(ctx)
	if err != nil {
		return err
	}
	if s.destinations == nil {
		s.policySet, s.destinations = rules, map[string]*destination{}
	} else if err := s.checkDestinationsAvailable(ctx); err != nil {
		return err
	}
	s.publisher, err = s.ReservedPublisher.TakeOrOpen(func() (*Publisher, error) { return Dial(ctx, s.Router.Client) })
	if err != nil {
		return err
	}
	s.stopMonitors = []func(){
		wait.RunPeriodically(ctx, monitorInterval, s.refreshSettings),
		wait.RunPeriodically(ctx, monitorInterval, s.reconcileDuringMove),
		wait.RunPeriodically(ctx, monitorInterval, s.reportBlocked),
	}
	return nil
}

func (s *Sink) checkDestinationsAvailable(ctx context.Context) error {
	for _, d := range s.listDestinations() {
		d.capacity.isLocked = false // The lock is lost with its connection.
		_, err := s.fetchCount(ctx, d)
		if errors.Is(err, brokererr.ErrNotFound) {
			if _, err := s.Router.Client.FetchQueue(ctx, d.initial.Name); errors.Is(err, brokererr.ErrNotFound) {
				return move.NewPermanentError("queue %q was deleted during the move; declare it again, then rerun the command", d.initial.Name)
			}
		}
		if err != nil {
			return err
		}
	}
	s.refreshSettings(ctx)
	return nil
}

func (s *Sink) fetchCount(ctx context.Context, d *destination) (broker.Count, error) {
	conn, err := s.Router.Conn(ctx)
	if err != nil {
		return broker.Count{}, err
	}
	return s.Router.Client.FetchVerifiedCount(ctx, conn, d.initial.Info)
}

func (s *Sink) listDestinations() []*destination {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.destinations))
}

func (s *Sink) trackDestination(resolved *routing.Destination) *destination {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.destinations[resolved.Name]
	if d == nil {
		d = &destination{initial: resolved, info: resolved.Info, infoReadAt: time.Now()}
		d.settings.Store(withLowestLimits(resolved.Settings, s.policySet.ResolveSettings(resolved.Info)))
		s.destinations[resolved.Name] = d
	}
	return d
}

// Send waits until the destination has capacity, and publishes msg.
func (s *Sink) Send(ctx context.Context, msg *message.Message, route routing.Route) (move.Confirmation, error) {
	d := s.trackDestination(route.Destination)
	if err := s.reserveCapacity(ctx, d, int64(len(msg.Body))); err != nil {
		return nil, err
	}
	if err := s.waitForVerification(); err != nil {
		return nil, err
	}
	if err := s.settingsErr.Load(); err != nil {
		return nil, *err
	}
	published, err := s.publisher.Publish(msg, route)
	if err != nil {
		s.hasPublishFailed.Store(true)
		return nil, err
	}
	d.sentCount.Add(1)
	if msg.Expiration != "" {
		d.hasExpiringMessages.Store(true)
	}
	return &verifiedConfirmation{Confirmation: published, sink: s, destination: d}, nil
}

// waitForVerification blocks while a suspected shortfall is being checked. It returns an error if there is one.
func (s *Sink) waitForVerification() error {
	if done := s.verification.Load(); done != nil {
		<-*done
	}
	if err := s.shortfallErr.Load(); err != nil {
		return *err
	}
	return nil
}

// reportBlocked shows an alarm in the progress. The throttle cannot, if the sender is already waiting for confirms.
func (s *Sink) reportBlocked(context.Context) {
	const reason = "the broker has an alarm, and has blocked the publisher"
	if s.IsBlocked() {
		s.Control.SetWaitReason(reason)
	} else if s.Control.Progress().Waiting == reason {
		s.Control.SetWaitReason("")
	}
}

// IsBlocked reports whether an alarm blocks the publisher.
func (s *Sink) IsBlocked() bool { return s.publisher.IsBlocked() }

// Abort drops the publisher's connection.
func (s *Sink) Abort() { s.publisher.Abort() }

// Close stops the monitors and closes the publisher.
func (s *Sink) Close() {
	for _, stop := range s.stopMonitors {
		stop()
	}
	s.publisher.Close()
}

// verifiedConfirmation does not complete while the destinations' counts are in doubt, so the message is not acked.
type verifiedConfirmation struct {
	move.Confirmation
	sink        *Sink
	destination *destination
}

func (c *verifiedConfirmation) IsDone() bool {
	return c.Confirmation.IsDone() && c.sink.verification.Load() == nil
}

func (c *verifiedConfirmation) Wait() error {
	err := c.Confirmation.Wait()
	if err == nil {
		err = c.sink.waitForVerification()
	}
	if err != nil {
		c.sink.hasPublishFailed.Store(true)
		c.destination.failedCount.Add(1)
		return err
	}
	c.destination.confirmedCount.Add(1)
	return nil
}
