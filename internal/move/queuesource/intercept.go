package queuesource

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// previewTimeout is how long PreviewMessages waits for a requeued message. maxPreviewTimeout applies once it has seen one.
	previewTimeout    = 2 * time.Second
	maxPreviewTimeout = 10 * time.Second
	offerPollInterval = 2 * time.Millisecond
	// These bound the backlog that a cycle holds. A message that will be republished keeps its content in memory or in the spool.
	maxRequeuedBacklog    = 1_000_000
	maxRepublishedBacklog = 100_000
)

// Interceptor is a move.Source for a queue whose consumers are running. It also reaches the messages that they keep requeueing,
// which are never ready, and it yields only the messages to take. The move must set Follow.
//
// A requeued message goes to the consumer with the highest priority that has credit, and a consumer keeps its credit only
// while no message is ready. Each cycle therefore holds the ready messages, consumes with the highest priority, and then
// releases all that it has not taken.
type Interceptor struct {
	*Queue
	Control *move.Control
	// Matches reports whether a message may be taken.
	Matches func(*message.Message) bool
	// RequiresReturns takes a matching message only after the consumers have requeued it repeatedly.
	RequiresReturns bool
	// StopsAtOutage ends the move if the consumers seem to fail on every message.
	StopsAtOutage bool

	// RequeuedCount and RepublishedCount are the numbers of deliveries that were released to the consumers in each way.
	RequeuedCount, RepublishedCount int64

	source    *Source
	tracker   returnTracker
	isPreview bool
	// maxHeldCount is the broker's memory budget in messages, or 0 until CheckBacklog has needed it.
	maxHeldCount int64
}

// interceptingReader is the move.Reader of an Interceptor. Its fields belong to the goroutine that calls Fetch.
type interceptingReader struct {
	*reader
	interceptor *Interceptor
	// cycle is nil between two cycles.
	cycle    *cycle
	schedule cycleSchedule
	// held has the messages that the end of the cycle releases.
	held []heldMessage
	// takenMessages have been decided, and wait for Fetch to return them. offers are those that it has returned in this cycle.
	takenMessages []*offer
	offers        []*offer
	// declined has the fingerprints of the messages that the move could not send, so that each is reported once.
	declined map[string]bool
	// unconfirmedCopyCount is the number of republished copies whose original was not acked.
	unconfirmedCopyCount int64
}

// offer is a delivery that the move is to take.
type offer struct {
	candidate
	isReleased atomic.Bool
}

func (o *offer) Release() { o.isReleased.Store(true) }

// Name returns the queue's name.
func (i *Interceptor) Name() string { return i.Info.Name }

// UsesRepublish reports whether untaken messages are published again, because a requeue would use a delivery or delay them.
func (i *Interceptor) UsesRepublish() bool {
	return !i.isPreview && (i.Settings.DeliveryLimit != nil || i.Settings.DelayedRetry)
}

// isSinglePass reports whether a requeue uses a delivery, so that no message may be released twice.
func (i *Interceptor) isSinglePass() bool { return i.isPreview && i.Settings.DeliveryLimit != nil }

// CheckBacklog returns an error if a cycle cannot hold readyCount messages within the broker's memory and this process's.
func (i *Interceptor) CheckBacklog(ctx context.Context, readyCount int64) error {
	if readyCount > i.maxHeldCount {
		queue := *i.Queue
		queue.Count.Ready = int(readyCount)
		i.maxHeldCount = min(queue.EstimateMaxHeldCount(ctx), maxRequeuedBacklog)
		if i.UsesRepublish() {
			i.maxHeldCount = min(i.maxHeldCount, maxRepublishedBacklog)
		}
	}
	if readyCount <= i.maxHeldCount {
		return nil
	}
	return move.NewPermanentError("queue %q has %s ready, and a requeued message can be caught only while all of them are held, which would use too much memory; "+
		"park them with `forward --park`, rerun the command, then undo the park", i.Name(), text.FormatPlural(readyCount, "message"))
}

// Open starts a session.
func (i *Interceptor) Open(ctx context.Context, abort func(error)) (move.Reader, error) {
	return i.openReader(ctx, abort)
}

func (i *Interceptor) openReader(ctx context.Context, abort func(error)) (*interceptingReader, error) {
	if i.source == nil {
		i.source = &Source{Queue: i.Queue}
	}
	if _, err := i.source.Open(ctx, abort); err != nil {
		return nil, err
	}
	r := &interceptingReader{reader: i.source.current.Load(), interceptor: i, declined: map[string]bool{}}
	r.isFollowing.Store(true)
	r.sendsNacks = true
	return r, nil
}

// PreviewMessages passes the messages that a move would take now to visit, and takes none. It publishes nothing.
// The Interceptor cannot be used afterwards.
func (i *Interceptor) PreviewMessages(parent context.Context, visit func(*message.Message)) (err error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	i.isPreview = true
	r, err := i.openReader(ctx, abort)
	if err != nil {
		return err
	}
	startedAt := time.Now()
	deadline := startedAt.Add(maxPreviewTimeout)
	isComplete := func() bool {
		hasTimedOut := time.Now().After(deadline) || len(i.tracker.returns) == 0 && time.Since(startedAt) > previewTimeout
		return r.cycle != nil && r.cycle.isOver() && (len(r.offers) > 0 || i.isSinglePass() || hasTimedOut)
	}
	for err == nil && !isComplete() {
		err = r.advanceCycle(ctx, deadline)
		for _, taken := range r.offerTaken(len(r.takenMessages)) {
			msg, loadErr := taken.Load()
			if loadErr == nil {
				visit(msg)
			}
			err = errors.Join(err, loadErr)
			taken.Unload()
			taken.Release()
		}
	}
	_, closeErr := r.Close()
	return errors.Join(err, closeErr)
}

// Fetch returns the next messages to take, or none at the deadline of demand.
func (r *interceptingReader) Fetch(ctx context.Context, demand move.Demand) ([]move.Delivery, error) {
	if err := r.waitForOffers(ctx); err != nil {
		return nil, err
	}
	for len(r.takenMessages) == 0 && time.Now().Before(demand.FollowDeadline) {
		if err := r.advanceCycle(ctx, demand.FollowDeadline); err != nil {
			return nil, err
		}
	}
	return r.offerTaken(demand.MaxCount), nil
}

func (r *interceptingReader) offerTaken(maxCount int) []move.Delivery {
	deliveries := make([]move.Delivery, min(maxCount, len(r.takenMessages)))
	for index := range deliveries {
		deliveries[index] = r.takenMessages[index]
	}
	r.offers = append(r.offers, r.takenMessages[:len(deliveries)]...)
	r.takenMessages = r.takenMessages[len(deliveries):]
	return deliveries
}

// waitForOffers returns when the move has handled every offer. A paused or throttled move does not extend the cycle.
func (r *interceptingReader) waitForOffers(ctx context.Context) error {
	for {
		r.offers = slices.DeleteFunc(r.offers, r.settleOffer)
		if len(r.offers) == 0 {
			return nil
		}
		if r.cycle != nil && r.cycle.isOver() {
			if err := r.endCycle(ctx); err != nil {
				return err
			}
		}
		if err := wait.Sleep(ctx, offerPollInterval); err != nil {
			return err
		}
	}
}

// settleOffer reports whether the move has finished with o. If it has not acked o, the next release includes it.
func (r *interceptingReader) settleOffer(o *offer) bool {
	if !o.isReleased.Load() {
		return false
	}
	if o.isAcked {
		r.discardBody(o.delivery)
		return true
	}
	r.declined[o.fingerprint] = true
	r.holdDelivery(o.delivery)
	return true
}

func (r *interceptingReader) Ack(offers []move.Delivery) error {
	deliveries := make([]move.Delivery, len(offers))
	for index, acked := range offers {
		deliveries[index] = acked.(*offer).delivery
	}
	return r.reader.Ack(deliveries)
}

// Retain does nothing: the end of the cycle releases the delivery.
func (r *interceptingReader) Retain(context.Context, move.Delivery, bool) (move.Confirmation, error) {
	return nil, nil
}

func (r *interceptingReader) PendingCount() int { return 0 }

// Close releases the held messages. After a failure or a cancellation, closing the channels requeues them.
func (r *interceptingReader) Close() (move.ReadSummary, error) {
	var releaseErr error
	r.offers = slices.DeleteFunc(r.offers, r.settleOffer)
	for _, untaken := range r.takenMessages {
		r.holdDelivery(untaken.delivery)
	}
	r.takenMessages = nil
	if r.interceptor.UsesRepublish() && !r.isEnding.Load() && !r.hasFailed.Load() {
		releaseErr = r.endCycle(context.Background())
	}
	// Each copy was confirmed, and the consumers may already have taken it.
	r.tail.refetchedCount.Store(r.tail.publishedCount.Load())
	r.interceptor.RequeuedCount += r.channels.unackedCount()
	summary, err := r.reader.Close()
	summary.IsVerified = err == nil && releaseErr == nil
	summary.DuplicateCount += r.unconfirmedCopyCount
	return summary, errors.Join(releaseErr, err)
}
