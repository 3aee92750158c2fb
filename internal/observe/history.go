package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/prefetch"
)

// The broker retains samples at two resolutions: a step between samples, and a window of that history.
const (
	fineStep, fineHistoryWindow     = 5 * time.Second, 10 * time.Minute
	coarseStep, coarseHistoryWindow = time.Minute, time.Hour
)

const (
	// shortHistoryWindow is enough to show whether a queue has ever had a delivery.
	shortHistoryWindow = 30 * time.Second
	// maxCoarseFetchCount limits the coarse history requests, of about 3 ms each, for one list of candidates.
	maxCoarseFetchCount = 100
	// minRefetchInterval avoids requests that are unlikely to return a new sample.
	minRefetchInterval = fineStep / 2
	// refetchOverlap is fetched again with each update, because the broker may revise its newest samples.
	refetchOverlap = 4 * fineStep
	// historyIdleTimeout evicts the history of a queue that is no longer a candidate.
	historyIdleTimeout = 2 * time.Minute
	// redeliverySampleCount is the number of newest samples (about 40 s) that are checked for deliveries and redeliveries.
	redeliverySampleCount = 8
	// minMemoryEstimateDepth is the depth, in messages, below which the queue's fixed overhead dominates its memory per message.
	minMemoryEstimateDepth = 10_000
	// maxSecondsTimestamp separates Unix seconds from milliseconds, which many publishers write: in seconds it is the year 5138.
	maxSecondsTimestamp = 1e11
)

// queueHistory is the state of one queue that is cached between snapshots.
type queueHistory struct {
	samples   []diagnose.Sample
	details   management.Queue
	fetchedAt time.Time
	usedAt    time.Time
	// needsCoarseHistory is set while the verdict is neither healthy nor parked.
	needsCoarseHistory bool
	// hasCoarseHistory is set after the coarse history has been requested.
	hasCoarseHistory bool
	// mayBeUnhealthy keeps the queue a candidate in the next snapshot even if it is empty.
	mayBeUnhealthy bool
}

// touchHistory returns the history of q, which it creates if necessary, and postpones its eviction.
func (o *Observer) touchHistory(q *diagnose.Queue) *queueHistory {
	history := o.histories[q.Key()]
	if history == nil {
		history = &queueHistory{}
		o.histories[q.Key()] = history
	}
	history.usedAt = time.Now()
	return history
}

func (o *Observer) evictUnusedHistories() {
	for key, history := range o.histories {
		if time.Since(history.usedAt) > historyIdleTimeout {
			delete(o.histories, key)
		}
	}
}

func (o *Observer) fetchHistories(ctx context.Context, queues []*diagnose.Queue) error {
	for _, q := range queues {
		o.touchHistory(q)
		q.CurrentRates = nil
	}
	if err := forEachQueue(ctx, queues, o.fetchHistory); err != nil {
		return err
	}
	return o.fetchCoarseHistories(ctx, queues)
}

func (o *Observer) fetchHistory(ctx context.Context, q *diagnose.Queue) error {
	history := o.histories[q.Key()]
	if err := o.refreshFineHistory(ctx, history, q); err != nil {
		return err
	}
	history.copyToQueue(q)
	verdict := diagnose.Classify(&diagnose.Snapshot{At: o.client.Now(), Queues: []diagnose.Queue{*q}}, diagnose.Options{})[0]
	// Redeliveries may be caused by consumer crashes, which only the age of the connections can confirm.
	history.mayBeUnhealthy = verdict.State != diagnose.Healthy || history.hasRecentRedeliveries() && sumDepth(q) > 0

	history.needsCoarseHistory = verdict.State != diagnose.Healthy && verdict.State != diagnose.Parked
	return nil
}

// fetchCoarseHistories adds the broker's hour of history to the queues whose verdict is neither healthy nor parked.
// One call fetches it for at most maxCoarseFetchCount queues, those with the most deliveries first; later calls fetch the rest.
func (o *Observer) fetchCoarseHistories(ctx context.Context, queues []*diagnose.Queue) error {
	pending := slices.DeleteFunc(slices.Clone(queues), func(q *diagnose.Queue) bool {
		history := o.histories[q.Key()]
		return !history.needsCoarseHistory || history.hasCoarseHistory || len(history.samples) == 0 ||
			len(o.histories) > maxFullHistoryQueueCount && history.wasNeverConsumed() && !o.scope.HasExactName(q.Name) && !o.isFocused(q)
	})
	slices.SortStableFunc(pending, func(a, b *diagnose.Queue) int {
		return cmp.Compare(o.histories[b.Key()].countDeliveries(), o.histories[a.Key()].countDeliveries())
	})
	return forEachQueue(ctx, pending[:min(len(pending), maxCoarseFetchCount)], o.fetchCoarseHistory)
}

func (o *Observer) fetchCoarseHistory(ctx context.Context, q *diagnose.Queue) error {
	history := o.histories[q.Key()]
	history.hasCoarseHistory = true
	coarse, err := o.client.FetchQueueHistory(ctx, q.Vhost, q.Name, management.HistoryRange{Age: coarseHistoryWindow, Step: coarseStep})
	if err != nil {
		return err
	}
	earlier := slices.DeleteFunc(joinSeries(coarse), func(s diagnose.Sample) bool { return s.At > history.samples[0].At-coarseStep.Milliseconds()/2 })
	history.samples = append(earlier, history.samples...)
	q.Samples = history.samples
	return nil
}

// refreshFineHistory fetches the samples that the broker has added or revised since the previous call.
func (o *Observer) refreshFineHistory(ctx context.Context, history *queueHistory, q *diagnose.Queue) error {
	elapsed := time.Since(history.fetchedAt)
	if elapsed < minRefetchInterval {
		return nil
	}
	// With many candidates, fetch a short window first. A queue that was never consumed has no baseline, so it needs no more.
	if history.fetchedAt.IsZero() && len(o.histories) > maxFullHistoryQueueCount && !hasUnacked(q) && !o.requiresHistory(q) {
		if err := history.fetchSamples(ctx, o.client, q, management.HistoryRange{Age: shortHistoryWindow, Step: fineStep}); err != nil {
			return err
		}
		if history.wasNeverConsumed() {
			return nil
		}
	}
	age := (min(elapsed, fineHistoryWindow) + refetchOverlap).Truncate(fineStep)
	return history.fetchSamples(ctx, o.client, q, management.HistoryRange{Age: min(age, fineHistoryWindow), Step: fineStep})
}

func (history *queueHistory) wasNeverConsumed() bool {
	return len(history.details.ConsumerDetails) == 0 && history.countDeliveries() == 0
}

// countDeliveries returns the delivery counter of the newest sample, or 0 if there is no sample.
func (history *queueHistory) countDeliveries() int64 {
	if len(history.samples) == 0 {
		return 0
	}
	newest := history.samples[len(history.samples)-1]
	return newest.Delivered + newest.AutoAcked
}

func (history *queueHistory) hasRecentRedeliveries() bool {
	recent := history.samples[max(0, len(history.samples)-redeliverySampleCount):]
	return len(recent) > 0 && recent[len(recent)-1].Redelivered > recent[0].Redelivered
}

func (history *queueHistory) hasRecentDeliveries() bool {
	recent := history.samples[max(0, len(history.samples)-redeliverySampleCount):]
	return len(recent) > 0 && history.countDeliveries() > recent[0].Delivered+recent[0].AutoAcked
}

func (history *queueHistory) fetchSamples(ctx context.Context, client *broker.Client, q *diagnose.Queue, historyRange management.HistoryRange) error {
	details, err := client.FetchQueueHistory(ctx, q.Vhost, q.Name, historyRange)
	if err != nil {
		return err
	}
	history.samples = mergeSamples(history.samples, joinSeries(details))
	details.ReadySeries, details.UnackedSeries, details.Stats = management.TimeSeries{}, management.TimeSeries{}, management.Stats{}
	history.details, history.fetchedAt = details, time.Now()
	return nil
}

// copyToQueue sets the samples, consumers and message sizes of q from the cached history.
func (history *queueHistory) copyToQueue(q *diagnose.Queue) {
	details := history.details
	q.Samples, q.Consumers, q.ConsumerDetails = history.samples, details.Consumers.Ptr(), nil
	if q.Ready == nil {
		q.Ready, q.Unacked = details.Ready.Ptr(), details.Unacked.Ptr()
	}
	q.Delayed = refineDelayedCount(q.Delayed, details)
	q.PendingDeadLetters = details.DeadLetterPending.Value
	for _, c := range details.ConsumerDetails {
		if c.IsSpillwayConsumer() {
			q.Moving = true
			continue
		}
		_, usesPackage := c.Arguments.LookupString(prefetch.Marker)
		q.ConsumerDetails = append(q.ConsumerDetails, diagnose.Consumer{Connection: c.Channel.Connection, Channel: c.Channel.Name, Prefetch: c.Prefetch,
			UsesPackage: usesPackage,
			AutoAck:     !c.AckRequired, Standby: c.Active != nil && !*c.Active, TimeoutSeconds: float64(c.Timeout.Value) / 1000,
			// An MQTT or stream protocol consumer has a connection but no channel.
			HasNoCounters: c.Channel.Connection != "" && c.Channel.Name == ""})
	}
	// The consumer list is current, but the consumer count lags as the samples do.
	if details.ConsumerDetails != nil {
		q.Consumers = new(int64(len(q.ConsumerDetails)))
	}
	if messageCount := details.Ready.Value + details.Unacked.Value; messageCount > 0 {
		q.MessageSize = float64(details.Bytes.Value / messageCount)
		if messageCount >= minMemoryEstimateDepth {
			q.MessageMemory = float64(details.Memory.Value / messageCount)
		}
	}
	if timestamp := details.HeadTimestamp.Value; timestamp > maxSecondsTimestamp {
		q.HeadTime = new(time.UnixMilli(timestamp).UTC())
	} else if timestamp > 0 {
		q.HeadTime = new(time.Unix(timestamp, 0).UTC())
	}
}
