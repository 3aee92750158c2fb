package amqpsink

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// capacityTimeout is how long a move waits for the consumers of a full queue.
	capacityTimeout      = 30 * time.Second
	capacityPollInterval = 20 * time.Millisecond
	// capacityMaxAge bounds the use of one measurement, since applications may also publish to the queue.
	capacityMaxAge = time.Second
	// liveTrafficReserve is how much of the applications' publishing must fit beside the moved messages.
	liveTrafficReserve = 5 * time.Second
	// The reserve is between a tenth and a half of the limit, so that both the applications and the move can publish.
	minReserveDivisor = 10
	maxReserveDivisor = 2
	// assumedBodyBytes is the size of a live message if the queue has none to measure.
	assumedBodyBytes = 1024
)

// capacity is how much more may be sent to a queue with max-length or max-length-bytes before it is measured again.
// A confirm does not prove that a message stays: at its limit, a queue drops its oldest messages.
// The broker counts only ready messages, so it also drops when unacked or delayed messages become ready.
type capacity struct {
	isLocked               bool
	settings               *management.Settings // those of the last measurement
	freeCount, freeBytes   int64
	measuredAt, lastSentAt time.Time
	// samples has the sent count at each recent measurement, oldest first.
	samples []sentSample
}

type sentSample struct {
	at    time.Time
	count int64
}

// occupancy is an upper bound of the messages in a queue that are or can become ready.
type occupancy struct {
	broker.Count
	total int64
	// isFinal is set if waiting cannot lower total, unless a consumer starts.
	isFinal bool
}

func (c *capacity) canFit(settings *management.Settings, bodyBytes int64) bool {
	hasCount := settings.MaxLength == nil || c.freeCount > 0 && time.Since(c.measuredAt) < capacityMaxAge
	return c.settings == settings && hasCount && (settings.MaxBytes == nil || c.freeBytes >= bodyBytes)
}

// reserveCapacity blocks until a message of bodyBytes fits in d.
func (s *Sink) reserveCapacity(ctx context.Context, d *destination, bodyBytes int64) error {
	c, settings := &d.capacity, d.settings.Load()
	if settings.MaxLength == nil && settings.MaxBytes == nil {
		return nil
	}
	if !c.isLocked {
		if err := s.LockQueue(ctx, d.initial.Name); err != nil {
			return err
		}
		c.isLocked = true
	}
	if !c.canFit(settings, bodyBytes) {
		if err := s.waitForCapacity(ctx, d, bodyBytes); err != nil {
			return err
		}
	}
	c.freeCount--
	c.freeBytes -= bodyBytes
	c.lastSentAt = time.Now()
	return nil
}

func (s *Sink) waitForCapacity(ctx context.Context, d *destination, bodyBytes int64) error {
	defer s.Control.SetWaitReason("")
	for deadline := time.Now().Add(capacityTimeout); ; {
		settings := d.settings.Load()
		used, err := s.measureCapacity(ctx, d, settings)
		if err != nil || d.capacity.canFit(settings, bodyBytes) {
			return err
		}
		if used.isFinal || time.Now().After(deadline) {
			return move.NewPermanentError("queue %q is full, with %s ready, unacked or delayed, and one more would exceed its length limit; "+
				"rerun the command when it has drained, or raise the limit",
				d.initial.Name, text.FormatPlural(used.total, "message"))
		}
		s.Control.SetWaitReason("waiting for capacity in " + d.initial.Name)
		if err := wait.Sleep(ctx, capacityPollInterval); err != nil {
			return err
		}
	}
}

// measureCapacity sets the free count and bytes of d.
func (s *Sink) measureCapacity(ctx context.Context, d *destination, settings *management.Settings) (occupancy, error) {
	c := &d.capacity
	if c.settings != settings {
		c.settings, c.freeBytes = settings, 0
	}
	// This is read first, so that a message which arrives during the measurement is counted twice and not omitted.
	inFlightCount := d.sentCount.Load() - d.confirmedCount.Load() - d.failedCount.Load()
	used, err := s.measureOccupancy(ctx, d, inFlightCount)
	if err != nil {
		return used, err
	}
	c.measuredAt = time.Now()
	if settings.MaxLength != nil {
		c.freeCount = subtractLiveReserve(d, *settings.MaxLength, 1) - used.total
	}
	if settings.MaxBytes == nil {
		return used, nil
	}
	if used.total == 0 {
		c.freeBytes = subtractLiveReserve(d, *settings.MaxBytes, assumedBodyBytes)
		return used, nil
	}
	// Only the statistics have byte counts, so they must include everything that was sent.
	stats, err := s.Router.Client.FetchQueue(ctx, d.initial.Name)
	isCurrent := time.Since(c.lastSentAt) > management.StatisticsLag && stats.Total.Value > 0 && (stats.Total.Value >= used.total || used.Consumers > 0)
	if err != nil || !isCurrent {
		used.isFinal = used.isFinal && settings.MaxLength != nil && c.freeCount <= 0
		return used, err
	}
	meanBytes := float64(stats.Bytes.Value) / float64(stats.Total.Value)
	c.freeBytes = subtractLiveReserve(d, *settings.MaxBytes, meanBytes) - int64(meanBytes*float64(max(used.total, stats.Total.Value)))
	return used, nil
}

// subtractLiveReserve leaves 10% to 50% of limit to the applications that publish to d, so that they do not push out the oldest messages.
func subtractLiveReserve(d *destination, limit int64, unitsPerMessage float64) int64 {
	rate := d.initial.Info.Stats.PublishSeries.Rate
	if rate <= 0 {
		return limit
	}
	return limit - min(limit/maxReserveDivisor, max(limit/minReserveDivisor, int64(liveTrafficReserve.Seconds()*rate*unitsPerMessage)))
}

func (s *Sink) measureOccupancy(ctx context.Context, d *destination, inFlightCount int64) (occupancy, error) {
	count, err := s.fetchCount(ctx, d)
	if err != nil {
		return occupancy{}, err
	}
	totals, err := s.Router.Client.FetchQueueDepth(ctx, d.initial.Name)
	if err != nil {
		return occupancy{}, err
	}
	used := occupancy{Count: count, total: max(int64(count.Ready), totals.Ready.Value) + totals.Unacked.Value + inFlightCount}
	if d.initial.Info.Type == "quorum" {
		used.total, err = s.estimateQuorumTotal(ctx, d, count, totals, inFlightCount)
	}
	// Without consumers, the rest of a quorum queue's total is delayed messages, which stay in the queue when their delay ends.
	isRestDelayed := d.initial.Info.Type == "quorum" && inFlightCount == 0 && used.total != unknownTotal
	used.isFinal = count.Consumers == 0 && (used.total == int64(count.Ready) || isRestDelayed)
	return used, err
}

// estimateQuorumTotal bounds the messages of a quorum queue, of which only the ready count is current.
func (s *Sink) estimateQuorumTotal(ctx context.Context, d *destination, count broker.Count, totals management.Queue, inFlightCount int64) (int64, error) {
	c, settings := &d.capacity, d.capacity.settings
	c.samples = append(c.samples, sentSample{time.Now(), d.sentCount.Load()})
	for len(c.samples) > 1 && time.Since(c.samples[1].at) > management.QuorumTotalsLag {
		c.samples = c.samples[1:]
	}
	canDelay := s.currentPolicySet().IsAtLeast(4, 3)
	knownCount := int64(count.Ready) + inFlightCount
	if count.Consumers == 0 && !canDelay {
		return knownCount, nil
	}
	stats, err := s.Router.Client.FetchQueue(ctx, d.initial.Name)
	if err != nil {
		return 0, err
	}
	prefetchSum, isBounded := sumPrefetch(stats.ConsumerDetails, count.Consumers)
	// Where the prefetch bounds the unacked count closely, it replaces the lagging figure.
	usesPrefetch := count.Consumers == 0 || isBounded && !settings.DelayedRetry && (settings.MaxLength == nil || 2*prefetchSum <= *settings.MaxLength)
	if (canDelay || !usesPrefetch) && time.Since(c.samples[0].at) < management.QuorumTotalsLag {
		return unknownTotal, nil // The lagging figures may still omit what arrived before the move.
	}
	delayedCount := max(stats.Delayed.Value, totals.Total.Value-totals.Ready.Value-totals.Unacked.Value)
	if usesPrefetch {
		return knownCount + prefetchSum + delayedCount, nil
	}
	recentlySentCount := d.sentCount.Load() - c.samples[0].count
	return max(knownCount, totals.Ready.Value+recentlySentCount) + totals.Unacked.Value + delayedCount, nil
}

// unknownTotal is an occupancy that exceeds every limit.
const unknownTotal = 1 << 40

// sumPrefetch returns the maximum number of messages that consumerCount consumers can hold, if consumers lists them all with a limit.
func sumPrefetch(consumers []management.Consumer, consumerCount int) (sum int64, isBounded bool) {
	if consumerCount == 0 {
		return 0, true
	}
	for _, consumer := range consumers {
		sum += int64(consumer.Prefetch)
	}
	isUnlimited := func(consumer management.Consumer) bool { return consumer.AckRequired && consumer.Prefetch == 0 }
	return sum, len(consumers) >= consumerCount && !slices.ContainsFunc(consumers, isUnlimited)
}
