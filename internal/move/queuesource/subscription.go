package queuesource

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
)

// These are times without a delivery, while some are due.
const (
	idleCheckInterval = 250 * time.Millisecond
	// emptyQueueTimeout ends a batch if the queue is empty and has no other consumer.
	emptyQueueTimeout = 1500 * time.Millisecond
	// stopTimeout ends a batch after a cancellation.
	stopTimeout = time.Second
	// quorumStopTimeout replaces it for a quorum queue. One whose disk stalls still sends what is due, and is reordered if the consumer has gone.
	quorumStopTimeout = 6 * time.Second
	noDeliveryTimeout = time.Minute
	// unresponsiveTimeout drops the connection of a cancelled session if the broker does not reply.
	unresponsiveTimeout = 9 * time.Second
)

// subscription is one consumer with an exact count of the deliveries that are due: its prefetch, plus one for each
// ack that renews its credit. It is cancelled only when none is due, because a consumer that is cancelled while
// deliveries are on their way reorders a quorum queue.
//
// It stays subscribed as long as possible: a quorum queue requeues the messages of a failed node's consumers
// only if those had not been cancelled.
type subscription struct {
	reader   *reader
	channel  *consumerChannel
	tag      string
	prefetch int
	// arguments are those of basic.consume.
	arguments amqp.Table
	// deliveries and received are closed when no more deliveries will arrive. err is set before that.
	deliveries chan *delivery
	received   chan struct{}
	err        error

	// requestCancel cancels the consumer once it has received everything. A consumer whose messages are only held is never cancelled.
	requestCancel func()
	cancelled     chan struct{}

	// renewMu is held to block credit renewal.
	renewMu        sync.Mutex
	mu             sync.Mutex
	dueCount       int
	renewableCount int
	renewalStopped chan struct{}
}

var consumerTagCounter atomic.Int64

var errConsumerCancelled = errors.New("the broker cancelled the consumer")

func (r *reader) newSubscription(channel *consumerChannel, prefetch int) *subscription {
	return &subscription{reader: r, channel: channel, tag: fmt.Sprint(endpoint.Prefix, "move.", consumerTagCounter.Add(1)),
		prefetch: prefetch, dueCount: prefetch,
		deliveries: make(chan *delivery, prefetch), received: make(chan struct{}), cancelled: make(chan struct{}), renewalStopped: make(chan struct{}, 1)}
}

// startSubscription requests prefetch messages at once, and up to renewableCount more as those are acked.
func (r *reader) startSubscription(ctx context.Context, channel *consumerChannel, prefetch, renewableCount int) *subscription {
	cancelRequested := make(chan struct{})
	s := r.newSubscription(channel, prefetch)
	s.renewableCount, s.requestCancel = renewableCount, sync.OnceFunc(func() { close(cancelRequested) })
	r.subscriptions.Go(func() {
		defer close(s.cancelled)
		var isSubscribed bool
		s.runWithStopTimeout(ctx, func() { isSubscribed, s.err = s.consumeDue(ctx) })
		s.stopCreditRenewal()
		close(s.received)
		close(s.deliveries)
		if !isSubscribed {
			return
		}
		select {
		case <-cancelRequested:
			// If this fails, the following ack fails too.
			s.runWithStopTimeout(ctx, func() { debuglog.IgnoreError("cancel the consumer", s.cancelConsumer()) })
		case <-r.closing:
		}
	})
	return s
}

// runWithStopTimeout stops the renewal of credit when ctx ends, and bounds the rest of work.
func (s *subscription) runWithStopTimeout(ctx context.Context, work func()) {
	defer context.AfterFunc(ctx, s.stopCreditRenewal)()
	s.reader.runWithStopTimeout(ctx, work)
}

// runWithStopTimeout drops the connection if work still runs unresponsiveTimeout after ctx has ended.
func (r *reader) runWithStopTimeout(ctx context.Context, work func()) {
	done := make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-done:
		case <-time.After(unresponsiveTimeout):
			r.conn.Abort()
		}
	})()
	work()
}

// stopCreditRenewal makes the subscription end when the due deliveries have arrived.
func (s *subscription) stopCreditRenewal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewableCount = 0
	select {
	case s.renewalStopped <- struct{}{}:
	default:
	}
}

// prepareAck makes it safe to ack count messages. Either that many more are needed, or it cancels the consumer first.
func (s *subscription) prepareAck(count int) {
	s.renewMu.Lock()
	s.mu.Lock()
	isRenewed := count <= s.renewableCount && !s.channel.needsSingleAcks.Load()
	if isRenewed {
		s.dueCount += count
		s.renewableCount -= count
	}
	s.mu.Unlock()
	s.renewMu.Unlock()
	if !isRenewed {
		s.stopCreditRenewal()
		s.requestCancel()
		<-s.cancelled
	}
}

// subtractDue counts receivedCount deliveries. It returns how many are still due, and whether more can arrive.
func (s *subscription) subtractDue(receivedCount int) (dueCount int, isOpen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dueCount -= receivedCount
	return s.dueCount, s.dueCount > 0 || s.renewableCount > 0
}

// pauseDeliveries blocks credit renewal until resume is called, and waits until no delivery is due.
func (s *subscription) pauseDeliveries() (resume func()) {
	s.renewMu.Lock()
	for dueCount, _ := s.subtractDue(0); dueCount > 0; dueCount, _ = s.subtractDue(0) {
		select {
		case <-s.received:
			return s.renewMu.Unlock
		case <-time.After(time.Millisecond):
		}
	}
	return s.renewMu.Unlock
}

// takeBatch waits for one delivery, and returns it with those that have also arrived, up to maxCount. It returns none at the end.
func (s *subscription) takeBatch(maxCount int) (batch []*delivery) {
	bytes := 0
	for d := range s.deliveries {
		batch = append(batch, d)
		bytes += d.memoryBytes()
		if len(batch) >= maxCount || bytes >= maxBatchBytes/4 || len(s.deliveries) == 0 {
			break
		}
	}
	return batch
}

// consumeDue receives every due delivery, and reports whether the consumer is still subscribed.
func (s *subscription) consumeDue(ctx context.Context) (isSubscribed bool, err error) {
	incoming, err := s.startConsumer()
	if err != nil {
		return false, s.reader.explainReadError(err)
	}
	err = s.receiveDue(ctx, incoming)
	s.stopCreditRenewal()
	// With unused credit it would receive the next consumer's messages. As the single active consumer it would block that one.
	if dueCount, _ := s.subtractDue(0); dueCount == 0 && err == nil && !s.reader.Settings.SingleActive {
		return true, nil
	}
	return false, errors.Join(err, s.cancelAndDrain(incoming))
}

// cancelAndDrain cancels the consumer, and enqueues the deliveries that were on their way.
func (s *subscription) cancelAndDrain(incoming <-chan amqp.Delivery) error {
	var cancelErr error
	_, err := s.receiveDuring(incoming, func() { cancelErr = s.cancelConsumer() })
	if cancelErr != nil {
		return errors.Join(err, cancelErr)
	}
	for received := range incoming {
		err = errors.Join(err, s.enqueueDelivery(&received))
	}
	return err
}

func (s *subscription) startConsumer() (<-chan amqp.Delivery, error) {
	r, channel := s.reader, s.channel
	channel.callMu.Lock()
	defer channel.callMu.Unlock()
	if channel.prefetch != s.prefetch {
		if err := channel.amqp.Qos(s.prefetch, 0, false); err != nil {
			return nil, err
		}
		channel.prefetch = s.prefetch
	}
	start := time.Now()
	incoming, err := channel.amqp.Consume(r.Name(), s.tag, false, false, false, false, s.arguments)
	roundTrip := int64(time.Since(start))
	r.maxRoundTrip.Store(max(r.maxRoundTrip.Load(), roundTrip))
	if shortest := r.minRoundTrip.Load(); shortest == 0 || roundTrip < shortest {
		r.minRoundTrip.Store(roundTrip)
	}
	return incoming, err
}

func (s *subscription) cancelConsumer() error {
	s.channel.callMu.Lock()
	defer s.channel.callMu.Unlock()
	defer s.channel.ackFrameCount.Store(0) // The queue replies to a cancel after it has applied the earlier acks.
	return s.channel.amqp.Cancel(s.tag, false)
}

func (s *subscription) enqueueDelivery(received *amqp.Delivery) error {
	d, err := s.reader.newDelivery(s.channel, received)
	d.subscription = s
	if d.isSpooled || d.isAtLimit {
		s.stopCreditRenewal() // The next subscription has a smaller prefetch.
	}
	s.deliveries <- d
	return err
}

// receiveDue returns when no delivery is due, or when the due ones will not arrive.
func (s *subscription) receiveDue(ctx context.Context, incoming <-chan amqp.Delivery) error {
	ticker := time.NewTicker(idleCheckInterval)
	defer ticker.Stop()
	// idle advances by ticks, not by the clock, so that time in which this process was not scheduled does not count.
	var idle time.Duration
	dueCount, isOpen := s.subtractDue(0)
	for isOpen {
		receivedCount := 0
		select {
		case <-s.renewalStopped:
		case received, isSubscribed := <-incoming:
			if !isSubscribed {
				return errConsumerCancelled
			}
			if err := s.enqueueDelivery(&received); err != nil {
				return err
			}
			receivedCount, idle = 1, -idleCheckInterval
		case <-ticker.C:
			idle += idleCheckInterval
			if dueCount == 0 || idle == 0 {
				idle = 0
				break
			}
			var isOver bool
			var checkErr, receiveErr error
			receivedCount, receiveErr = s.receiveDuring(incoming, func() { isOver, checkErr = s.checkIdle(ctx, idle) })
			if err := errors.Join(checkErr, receiveErr); err != nil || isOver && receivedCount == 0 {
				return err
			}
			if receivedCount > 0 {
				idle = -idleCheckInterval
			}
		}
		dueCount, isOpen = s.subtractDue(receivedCount)
	}
	return nil
}

// receiveDuring enqueues the deliveries that arrive while call waits for the broker. The reply can follow a whole prefetch
// of deliveries, which the AMQP client would otherwise buffer in memory without a limit.
func (s *subscription) receiveDuring(incoming <-chan amqp.Delivery, call func()) (receivedCount int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		call()
	}()
	for {
		select {
		case <-done:
			return receivedCount, err
		case received, isSubscribed := <-incoming:
			if !isSubscribed {
				<-done
				return receivedCount, err
			}
			receivedCount++
			err = errors.Join(err, s.enqueueDelivery(&received))
		}
	}
}

// checkIdle reports whether to stop waiting. Fewer messages can arrive than were counted, because they expire and other consumers take them.
func (s *subscription) checkIdle(ctx context.Context, idle time.Duration) (isOver bool, err error) {
	r := s.reader
	count, err := r.fetchCount(context.WithoutCancel(ctx))
	if err != nil {
		return true, err
	}
	isShared := r.initialCount.Consumers > 0 || r.HasConsumers()
	timeout := stopTimeout
	if r.isQuorum() && !isShared {
		timeout = quorumStopTimeout
	}
	if idle >= noDeliveryTimeout {
		return true, move.NewPermanentError("queue %q has %s ready and delivers none; check whether another consumer has a higher x-priority",
			r.Name(), text.FormatPlural(count.Ready, "message"))
	}
	return count.Ready == 0 && (isShared || idle >= emptyQueueTimeout) || ctx.Err() != nil && idle >= timeout, nil
}
