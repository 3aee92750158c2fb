package prefetch

import (
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// changeState holds the requested prefetch and its timers. Only runEventLoop uses it.
type changeState struct {
	// basePrefetch is restored when a lease expires.
	basePrefetch, targetPrefetch int
	user                         string
	leaseExpiry                  <-chan time.Time
	// idleCheck is nil unless a change is waiting for the consumer to become idle.
	idleCheck <-chan time.Time
	startTime time.Time
}

func (c *changeState) applyRequest(request Request, user string) {
	c.targetPrefetch, c.user, c.leaseExpiry = request.Prefetch, user, nil
	if request.LeaseMillis > 0 {
		c.leaseExpiry = time.After(time.Duration(request.LeaseMillis) * time.Millisecond)
	} else {
		c.basePrefetch = request.Prefetch
	}
}

func (s *Subscription) runEventLoop(requests <-chan amqp.Delivery) {
	defer close(s.out)
	defer func() { logIgnoredError("close control channel", s.control.Close()) }()
	state := changeState{basePrefetch: s.prefetch, targetPrefetch: s.prefetch}
	for {
		if state.targetPrefetch != s.prefetch && state.idleCheck == nil {
			// With acks deferred, the prefetch window fills and the broker stops delivering, so no message is in transit during the change.
			s.acks.pauseAcks()
			state.startTime, state.idleCheck = time.Now(), time.After(0)
		}
		var out chan amqp.Delivery
		head, isBuffered := s.buffered[s.next]
		if isBuffered {
			out = s.out
		} else if s.in == nil {
			return
		}
		select {
		case out <- head:
			delete(s.buffered, s.next)
			s.next++
		case delivery, isOpen := <-s.in:
			if isOpen {
				s.bufferDelivery(delivery)
				continue
			}
			s.in, requests = nil, nil
			state = changeState{targetPrefetch: s.prefetch}
			s.acks.resumeAcks()
		case delivery, isOpen := <-requests:
			if !isOpen {
				requests = nil
			} else if request, isValid := s.parseRequest(&delivery); isValid {
				s.cancelFirst = request.CancelFirst
				state.applyRequest(request, delivery.UserId)
			}
		case <-state.leaseExpiry:
			state.targetPrefetch, state.user, state.leaseExpiry = state.basePrefetch, "", nil
		case <-state.idleCheck:
			if err := s.changePrefetchIfIdle(&state); err != nil {
				logIgnoredError("change prefetch", errors.Join(err, s.ch.Close()))
				return
			}
		case reason := <-s.closed:
			// The application receives the reason from its connection.
			slog.Debug("prefetch: channel closed", "queue", s.queue, "reason", reason)
			return
		}
	}
}

// changePrefetchIfIdle applies the pending change if the consumer is idle or Options.Settle has expired. Otherwise it schedules the next check.
func (s *Subscription) changePrefetchIfIdle(state *changeState) error {
	if !s.isIdle() && time.Since(state.startTime) <= s.opts.Settle {
		state.idleCheck = time.After(idlePollInterval)
		return nil
	}
	state.idleCheck = nil
	return s.changePrefetch(state.targetPrefetch, state.user)
}

// isIdle reports whether the application has acked or rejected every delivery, and no delivery is in transit.
func (s *Subscription) isIdle() bool {
	pendingCount, windowCount := s.acks.countDeliveries()
	return pendingCount == 0 && (s.prefetch > 0 && windowCount >= s.prefetch || time.Since(s.lastDeliveryTime) > idleThreshold)
}

// changePrefetch starts the new consumer before it cancels the old one, so that an auto-delete queue is not deleted. cancelFirst
// reverses the order.
func (s *Subscription) changePrefetch(prefetch int, user string) error {
	defer s.acks.resumeAcks()
	if prefetch == s.prefetch {
		return nil
	}
	oldTag, old := s.tag, s.in
	steps := []func() error{func() error { return s.startConsumer(prefetch) }, func() error { return s.ch.Cancel(oldTag, false) }}
	if s.cancelFirst {
		slices.Reverse(steps)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	for d := range old {
		s.bufferDelivery(d)
	}
	if s.opts.OnChange != nil {
		s.opts.OnChange(prefetch, user)
	}
	return nil
}

func (s *Subscription) bufferDelivery(d amqp.Delivery) {
	d.Acknowledger, s.lastDeliveryTime = s.acks, time.Now()
	s.acks.trackDelivery(d.DeliveryTag, d.ConsumerTag == s.tag)
	s.buffered[d.DeliveryTag] = d
}

// parseRequest decodes a request and clamps its prefetch. ok is false if the request is invalid or its user is not allowed.
func (s *Subscription) parseRequest(d *amqp.Delivery) (r Request, ok bool) {
	if d.UserId == "" || len(s.opts.Users) > 0 && !slices.Contains(s.opts.Users, d.UserId) || json.Unmarshal(d.Body, &r) != nil || r.Version != requestVersion {
		return r, false
	}
	if r.Prefetch == 0 && s.opts.Initial != 0 {
		r.Prefetch = s.opts.Max
	} else if r.Prefetch != s.opts.Initial {
		r.Prefetch = min(max(r.Prefetch, s.opts.Min), s.opts.Max)
	}
	return r, true
}
