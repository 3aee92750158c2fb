package queuesource

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
)

// heldMessage is an unacked message that is not taken. A whole backlog is held, so it is small.
type heldMessage struct {
	channel *consumerChannel
	tag     uint64
	// delivery is nil unless the message is to be republished.
	delivery *delivery
}

// countForApplications returns the queue's counts without this reader's cancelled consumers, which a quorum queue counts while they hold messages.
func (r *interceptingReader) countForApplications(ctx context.Context) (broker.Count, error) {
	count, err := r.fetchCount(ctx)
	for _, channel := range r.channels.open {
		if r.isQuorum() && channel.unackedCount.Load() > 0 {
			count.Consumers--
		}
	}
	return count, err
}

// receiveBatch consumes up to prefetch messages with priority until deadline. After each delivery, updateDeadline returns the new deadline.
func (r *interceptingReader) receiveBatch(ctx context.Context, priority int32, prefetch int, deadline time.Time,
	updateDeadline func(*delivery) time.Time,
) (batch []candidate, err error) {
	channel, err := r.channels.acquireChannel(prefetch)
	if err != nil {
		return nil, err
	}
	channel.needsSingleAcks.Store(true)
	s := r.newSubscription(channel, prefetch)
	s.arguments = amqp.Table{"x-priority": priority}
	collect := func() {
		for len(s.deliveries) > 0 {
			d := <-s.deliveries
			d.subscription = nil // The consumer is cancelled before any ack.
			received, recordErr := r.recordReceived(d)
			batch, err = append(batch, received), cmp.Or(err, recordErr)
			deadline = updateDeadline(d)
		}
	}
	s.runWithStopTimeout(ctx, func() {
		var incoming <-chan amqp.Delivery
		incoming, err = s.startConsumer()
		if err != nil {
			err = r.explainReadError(err)
			return
		}
		for hasTimedOut := false; !hasTimedOut && err == nil && len(batch) < prefetch; collect() {
			hasTimedOut, err = s.receiveOne(ctx, incoming, deadline)
		}
		err = errors.Join(err, s.cancelAndDrain(incoming))
		collect()
	})
	return batch, err
}

// receiveOne enqueues the next delivery, unless deadline passes or ctx ends first.
func (s *subscription) receiveOne(ctx context.Context, incoming <-chan amqp.Delivery, deadline time.Time) (hasTimedOut bool, err error) {
	select {
	case received, isSubscribed := <-incoming:
		if !isSubscribed {
			return false, errConsumerCancelled
		}
		return false, s.enqueueDelivery(&received)
	case <-time.After(time.Until(deadline)):
		return true, nil
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
}

func (r *interceptingReader) holdDelivery(d *delivery) {
	r.held = append(r.held, r.newHeldMessage(d))
}

// newHeldMessage keeps the content of d only if it is needed for a republish.
func (r *interceptingReader) newHeldMessage(d *delivery) heldMessage {
	if r.interceptor.UsesRepublish() || d.isAtLimit {
		return heldMessage{channel: d.channel, tag: d.tag, delivery: d}
	}
	r.limits.recordRequeue(d)
	r.discardBody(d)
	return heldMessage{channel: d.channel, tag: d.tag}
}

func (r *interceptingReader) discardBody(d *delivery) {
	r.bufferedBytes.Add(int64(-d.memoryBytes()))
	if d.isSpooled {
		r.spool.ReleaseBody()
	}
	d.message = message.Message{}
}

// releaseHeld returns the held messages to the consumers, oldest first.
func (r *interceptingReader) releaseHeld(ctx context.Context) error {
	r.offers = slices.DeleteFunc(r.offers, r.settleOffer)
	unpublished, err := r.republishMessages(ctx, r.held)
	r.held = nil
	if err != nil {
		return err
	}
	hasOffers := map[*consumerChannel]bool{}
	for _, o := range slices.Concat(r.offers, r.takenMessages) {
		hasOffers[o.channel] = true
	}
	for _, channel := range r.channels.open {
		if hasOffers[channel] {
			continue
		}
		// Tag 0 also covers a delivery that arrived after its consumer was cancelled.
		if err := channel.amqp.Nack(0, true, true); err != nil {
			return err
		}
		r.interceptor.RequeuedCount += channel.unackedCount.Swap(0)
	}
	return r.requeueIndividually(slices.DeleteFunc(unpublished, func(held heldMessage) bool { return !hasOffers[held.channel] }))
}

func (r *interceptingReader) requeueIndividually(messages []heldMessage) error {
	for _, held := range messages {
		if err := held.channel.amqp.Nack(held.tag, false, true); err != nil {
			return err
		}
		held.channel.unackedCount.Add(-1)
		r.interceptor.RequeuedCount++
	}
	return nil
}

// republishMessages publishes and acks those of messages that have their content, in the order of their delivery. It returns the others.
func (r *interceptingReader) republishMessages(ctx context.Context, messages []heldMessage) (unpublished []heldMessage, err error) {
	var deliveries []*delivery
	for _, held := range messages {
		if held.delivery == nil {
			unpublished = append(unpublished, held)
		} else {
			deliveries = append(deliveries, held.delivery)
		}
	}
	slices.SortFunc(deliveries, func(a, b *delivery) int { return cmp.Compare(a.index, b.index) })
	for chunk := range slices.Chunk(deliveries, defaultBatchSize) {
		rejected, err := r.republishChunk(context.WithoutCancel(ctx), chunk)
		if err != nil {
			return nil, err
		}
		unpublished = append(unpublished, rejected...)
	}
	return unpublished, nil
}

// republishChunk returns the messages that the queue rejected, or that a republish would have changed.
func (r *interceptingReader) republishChunk(ctx context.Context, chunk []*delivery) (rejected []heldMessage, err error) {
	confirmations := make([]move.Confirmation, len(chunk))
	for index, d := range chunk {
		if err == nil {
			confirmations[index], err = r.republishDelivery(ctx, d)
			d.Unload()
		}
	}
	for index, d := range chunk {
		confirmErr := move.ErrNotAccepted
		if confirmations[index] != nil {
			confirmErr = confirmations[index].Wait()
		}
		if confirmErr == nil {
			confirmErr = r.reader.Ack([]move.Delivery{d})
		}
		switch {
		case confirmErr == nil:
			r.interceptor.RepublishedCount++
			r.discardBody(d)
		case !errors.Is(confirmErr, move.ErrNotAccepted):
			r.unconfirmedCopyCount++
			err = cmp.Or(err, confirmErr)
		case d.isAtLimit: // A requeue would drop it. Close tries again, and keeps the rescue file if that fails.
			err = cmp.Or(err, move.NewPermanentError("queue %q did not accept the copy of a message at its delivery limit", r.Name()))
		default:
			rejected = append(rejected, heldMessage{channel: d.channel, tag: d.tag})
			r.discardBody(d)
		}
	}
	return rejected, err
}
