package queuesource

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// maxStalledHoldTimeout bounds the cycle of a queue whose consumers take no message anyway.
	maxStalledHoldTimeout = 8 * time.Second
	// minCycleInterval is the shortest pause between two cycles. Every pause has random jitter, which avoids aliasing with a retry period.
	minCycleInterval = 50 * time.Millisecond
	// quietCycleInterval is added to the pause for each consecutive cycle that found nothing and was costly or followed a success.
	quietCycleInterval = time.Second
	// burstTimeout is the longest gap between messages that count as requeued together.
	burstTimeout = 20 * time.Millisecond
	// consumerPollInterval is how often a trial that waits for a consumer counts them.
	consumerPollInterval = 100 * time.Millisecond
	// backlogIdleTimeout ends a batch of the backlog whose remainder the consumers have taken.
	backlogIdleTimeout = 150 * time.Millisecond

	// The backlog is read with the lowest priority, so that no requeued message bypasses the application's consumers.
	backlogPriority = math.MinInt32
	returnPriority  = math.MaxInt32
)

// candidate is a held delivery that may be taken.
type candidate struct {
	*delivery
	fingerprint string
}

// cycle is one period in which the queue's ready and arriving messages are held.
type cycle struct {
	startedAt time.Time
	// deadline is zero until the backlog is held.
	deadline time.Time
	// maxHoldTimeout is the bound that the TTLs of the queue and of the held messages set.
	maxHoldTimeout time.Duration
	heldCount      int64
	heldBytes      int64
	backlogCount   int
	// previousDeliveryCount is that of the last message of the backlog so far.
	previousDeliveryCount int64
	hasFindings           bool

	// suspects are groups of messages that consumers have requeued. A trial releases only the first group, to see whether it returns.
	suspects [][]candidate
	// isInTrial is set from the release of a group until any message returns. trialConsumerCount is the count at the release.
	isInTrial          bool
	trialConsumerCount int
}

func (c *cycle) isOver() bool {
	return !c.deadline.IsZero() && (!time.Now().Before(c.deadline) || time.Since(c.startedAt) >= c.maxHoldTimeout)
}

// cycleSchedule is what the previous cycles imply for the next one.
type cycleSchedule struct {
	cycleCount  int64
	holdTimeout time.Duration
	// catchUpTimeout is how long the consumers get for the released messages.
	catchUpTimeout time.Duration
	quietCount     int
	// trialCounts has the delivery count of each message of the last trial at its release. A higher count later shows a return.
	trialCounts map[string]int64
	// splitsInHalves is set once the first message of a group has passed its trial, as it does with a consumer that fails whole batches.
	splitsInHalves bool
}

// advanceCycle does one step: it starts or ends a cycle, or receives one batch.
func (r *interceptingReader) advanceCycle(ctx context.Context, followDeadline time.Time) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.cycle == nil:
		return r.startCycle(ctx, followDeadline)
	case r.cycle.isOver():
		return r.endCycle(ctx)
	}
	count, err := r.countForApplications(ctx)
	if err != nil {
		return err
	}
	c := r.cycle
	if len(c.suspects) > 0 && !c.isInTrial && count.Consumers > 0 && !c.deadline.IsZero() {
		c.trialConsumerCount = count.Consumers
		return r.startTrial(ctx)
	}
	if count.Ready > 0 {
		isComplete, err := r.holdBacklog(ctx, count.Ready, count.Consumers < c.trialConsumerCount)
		if !isComplete || err != nil {
			return err
		}
	}
	if c.deadline.IsZero() {
		c.deadline = time.Now().Add(max(r.schedule.holdTimeout, LiveHoldTimeout))
	}
	if len(r.takenMessages) > 0 || len(c.suspects) > 0 && !c.isInTrial && count.Consumers > 0 {
		return nil
	}
	return r.receiveReturns(ctx, followDeadline)
}

// startCycle waits until the consumers have taken the messages of the previous cycle, or have had about as long as those were held.
func (r *interceptingReader) startCycle(parent context.Context, followDeadline time.Time) error {
	ctx, cancel := context.WithDeadline(parent, followDeadline)
	defer cancel()
	s := &r.schedule
	var err error
	if s.cycleCount > 0 {
		err = wait.Sleep(ctx, minCycleInterval+rand.N(minCycleInterval)+time.Duration(s.quietCount)*quietCycleInterval)
	}
	if err == nil && s.catchUpTimeout > 0 {
		_, err = wait.Until(ctx, minCycleInterval, s.catchUpTimeout, func() (bool, error) {
			count, err := r.fetchCount(parent)
			return count.Ready == 0, err
		})
	}
	for err == nil && r.interceptor.Control.IsPaused() {
		err = wait.Sleep(ctx, minCycleInterval)
	}
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	r.cycle = &cycle{startedAt: time.Now(), maxHoldTimeout: time.Duration(maxConsumerTimeoutShare * float64(r.Settings.ConsumerTimeout))}
	if r.Settings.TTL != nil {
		r.cycle.limitToTTL(*r.Settings.TTL)
	}
	if ctx.Err() != nil {
		r.cycle.deadline = followDeadline
	}
	return nil
}

func (c *cycle) limitToTTL(ttl time.Duration) {
	c.maxHoldTimeout = min(c.maxHoldTimeout, time.Duration(maxTTLShare*float64(ttl)))
}

// endCycle releases every message that is not taken, and schedules the next cycle.
func (r *interceptingReader) endCycle(ctx context.Context) error {
	c, s := r.cycle, &r.schedule
	if c == nil {
		return r.releaseHeld(ctx)
	}
	r.cycle = nil
	for _, suspect := range slices.Concat(c.suspects...) {
		r.holdDelivery(suspect.delivery)
	}
	err := r.releaseHeld(ctx)
	isStalled := r.interceptor.tracker.endCycle()
	slog.Debug("interception cycle ended", "queue", r.Name(), "held", c.heldCount, "backlog", c.backlogCount, "stalled", isStalled, "findings", c.hasFindings)
	s.cycleCount++
	s.splitsInHalves = s.splitsInHalves || c.isInTrial && len(c.suspects) > 0
	if isStalled {
		s.holdTimeout, s.catchUpTimeout, s.quietCount = min(2*max(s.holdTimeout, LiveHoldTimeout), maxStalledHoldTimeout), 0, 0
		return err
	}
	duration := time.Since(c.startedAt)
	s.holdTimeout, s.catchUpTimeout = LiveHoldTimeout, duration/2+rand.N(duration+1)
	if c.hasFindings {
		s.quietCount = 0
	} else if c.backlogCount > defaultBatchSize || r.interceptor.tracker.takenCount > 0 {
		s.quietCount++
	}
	return err
}

// holdBacklog receives one batch of the readyCount ready messages, and reports whether that was all of them.
// hasLostConsumer is set if a consumer has left since the trial began, which requeues its messages without a redelivery.
func (r *interceptingReader) holdBacklog(ctx context.Context, readyCount int, hasLostConsumer bool) (isComplete bool, err error) {
	c := r.cycle
	if err := r.interceptor.CheckBacklog(ctx, c.heldCount+int64(readyCount)); err != nil {
		return false, err
	}
	size := min(readyCount, max(defaultBatchSize, min(2*readyCount/max(r.channels.spareCount(), 1), maxBatchSize)))
	idleTimeout := backlogIdleTimeout + time.Duration(r.minRoundTrip.Load())
	deadline := time.Now().Add(idleTimeout)
	batch, err := r.receiveBatch(ctx, backlogPriority, size, deadline, func(*delivery) time.Time { return time.Now().Add(idleTimeout) })
	var returned []candidate
	for _, received := range batch {
		expectedCount, wasTried := r.schedule.trialCounts[received.fingerprint]
		delete(r.schedule.trialCounts, received.fingerprint)
		isSuspect := r.isSuspectInBacklog(received)
		c.backlogCount, c.previousDeliveryCount = c.backlogCount+1, received.deliveryCount
		switch {
		case r.takeIfMatching(received):
		case wasTried && (received.deliveryCount > expectedCount || hasLostConsumer):
			returned = append(returned, received)
		case isSuspect:
			c.suspects = append(c.suspects, []candidate{received})
		default:
			r.holdDelivery(received.delivery)
		}
	}
	return size == readyCount && (len(batch) == size || len(batch) == 0), errors.Join(err, r.recordReturns(returned))
}

// receiveReturns consumes ahead of the application's consumers until they requeue a message. No message is ready, so any redelivery is one.
func (r *interceptingReader) receiveReturns(ctx context.Context, followDeadline time.Time) error {
	c := r.cycle
	deadline := slices.MinFunc([]time.Time{c.deadline, followDeadline, c.startedAt.Add(c.maxHoldTimeout)}, time.Time.Compare)
	if deadline.Equal(followDeadline) {
		c.deadline = followDeadline
	}
	if len(c.suspects) > 0 && !c.isInTrial {
		deadline = slices.MinFunc([]time.Time{deadline, time.Now().Add(consumerPollInterval)}, time.Time.Compare)
	}
	prefetch := r.computeSpareCapacity()
	batch, err := r.receiveBatch(ctx, returnPriority, prefetch, deadline, func(d *delivery) time.Time {
		if d.isRedelivered {
			deadline = slices.MinFunc([]time.Time{c.deadline, time.Now().Add(burstTimeout)}, time.Time.Compare)
		}
		deadline = slices.MinFunc([]time.Time{deadline, c.startedAt.Add(c.maxHoldTimeout)}, time.Time.Compare)
		return deadline
	})
	var returned []candidate
	for _, received := range batch {
		switch {
		case r.takeIfMatching(received):
		case received.isRedelivered && r.isEligible(received):
			returned = append(returned, received)
		default:
			r.holdDelivery(received.delivery)
		}
	}
	if len(batch) >= prefetch {
		c.deadline = time.Now()
	}
	return errors.Join(err, r.recordReturns(returned))
}

// computeSpareCapacity returns how many more messages the cycle may hold. A queue drops requeued messages that exceed its length limit.
func (r *interceptingReader) computeSpareCapacity() int {
	c := r.cycle
	spareCount := int64(defaultBatchSize)
	if limit := r.Settings.MaxLength; limit != nil {
		spareCount = min(spareCount, *limit/2-c.heldCount)
	}
	if limit := r.Settings.MaxBytes; limit != nil {
		spareCount = min(spareCount, (*limit/2-c.heldBytes)/(c.heldBytes/max(c.heldCount, 1)+1), c.heldCount+1)
	}
	return int(max(spareCount, 1))
}

// recordReceived accounts for d in the cycle and in the tracker.
func (r *interceptingReader) recordReceived(d *delivery) (candidate, error) {
	c := r.cycle
	c.heldCount++
	c.heldBytes += int64(d.bodySize)
	if milliseconds, err := strconv.ParseInt(d.message.Expiration, 10, 32); err == nil {
		c.limitToTTL(time.Duration(milliseconds) * time.Millisecond)
	}
	msg, err := d.Load()
	if err != nil {
		return candidate{delivery: d}, err
	}
	defer d.Unload()
	received := candidate{delivery: d, fingerprint: msg.ComputeFingerprint()}
	r.interceptor.tracker.recordSeen(received.fingerprint, d.isRedelivered)
	return received, nil
}
