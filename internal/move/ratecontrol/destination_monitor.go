package ratecontrol

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	statisticsPollInterval = time.Second
	// minBudgetShare keeps the budget's limiter above 0, which would mean no limit.
	minBudgetShare = 0.01
	// maxBoundedPrefetch is the prefetch that a quorum queue applies to a consumer that sets none.
	maxBoundedPrefetch = 2000
)

// destinationMonitor tracks the depth, rates and budget of one destination.
type destinationMonitor struct {
	initial           *routing.Destination
	initialUnacked    int64
	sentCount         atomic.Int64
	budgetLimiter     *rate.Limiter
	isBudgetExhausted atomic.Bool

	// These belong to the goroutine of Watch.
	count       broker.Count
	minReady    int
	stats       management.Queue
	statsReadAt time.Time
	samples     []counterSample
	// liveRate is the estimated publish rate of the applications.
	liveRate float64
}

// counterSample is the sent and failed totals at one time.
type counterSample struct {
	at                     time.Time
	sentCount, failedCount int64
}

func newDestinationMonitor(destination *routing.Destination) *destinationMonitor {
	monitor := &destinationMonitor{initial: destination, count: destination.Count, minReady: destination.Count.Ready,
		stats: destination.Info, statsReadAt: time.Now(), liveRate: destination.Info.Stats.PublishSeries.Rate,
		budgetLimiter: rate.NewLimiter(rate.Inf, 1), samples: []counterSample{{at: time.Now()}}}
	monitor.updateBudgetLimit()
	return monitor
}

func (m *destinationMonitor) waitForBudget(ctx context.Context, control *move.Control) error {
	for m.isBudgetExhausted.Load() {
		control.SetWaitReason("live traffic is using the whole budget of " + m.initial.Name)
		err := wait.Sleep(ctx, reviewInterval)
		control.SetWaitReason("")
		if err != nil {
			return err
		}
	}
	if m.initial.Budget > 0 {
		if err := takeToken(ctx, m.budgetLimiter); err != nil {
			return err
		}
	}
	m.sentCount.Add(1)
	return nil
}

func (m *destinationMonitor) refreshCounts(ctx context.Context, router *routing.Router, needsDepth, needsRejects bool) {
	if needsDepth {
		if err := m.refreshDepth(ctx, router); err != nil {
			slog.Debug("cannot count the destination", "queue", m.initial.Name, "error", err)
		}
	}
	needsStatistics := needsDepth || needsRejects || m.initial.Budget > 0
	if !needsStatistics || time.Since(m.statsReadAt) < statisticsPollInterval {
		return
	}
	m.statsReadAt = time.Now()
	stats, err := router.Client.FetchQueueHistory(ctx, router.Client.Vhost, m.initial.Name, management.HistoryRange{})
	if err != nil {
		slog.Debug("cannot read the destination's statistics", "queue", m.initial.Name, "error", err)
		return
	}
	m.stats = stats
	m.samples = slices.DeleteFunc(m.samples, func(s counterSample) bool {
		return time.Since(s.at) > management.StatisticsLag+2*statisticsPollInterval
	})
	m.samples = append(m.samples, counterSample{at: time.Now(), sentCount: m.sentCount.Load()})
	m.estimateLiveRate()
	m.updateBudgetLimit()
}

func (m *destinationMonitor) refreshDepth(ctx context.Context, router *routing.Router) error {
	count, err := fetchCount(ctx, router, m.initial.Name)
	if err != nil {
		return err
	}
	m.count, m.minReady = count, min(m.minReady, count.Ready)
	return nil
}

// estimateLiveRate subtracts the move's own rate from the publish rate, which shows it as it was up to StatisticsLag ago.
func (m *destinationMonitor) estimateLiveRate() {
	var minOwnRate, maxOwnRate float64
	for i := 1; i < len(m.samples); i++ {
		ownRate := float64(m.samples[i].sentCount-m.samples[i-1].sentCount) / m.samples[i].at.Sub(m.samples[i-1].at).Seconds()
		maxOwnRate = max(maxOwnRate, ownRate)
		if i == 1 || ownRate < minOwnRate {
			minOwnRate = ownRate
		}
	}
	totalRate := m.stats.Stats.PublishSeries.Rate
	m.liveRate = max(m.liveRate, totalRate-maxOwnRate)
	if time.Since(m.samples[0].at) >= management.StatisticsLag {
		m.liveRate = max(0, min(m.liveRate, totalRate-minOwnRate))
	}
}

// updateBudgetLimit limits the move to the budget minus the live rate.
func (m *destinationMonitor) updateBudgetLimit() {
	if budget := m.initial.Budget; budget > 0 {
		m.isBudgetExhausted.Store(m.liveRate >= budget)
		setLimit(m.budgetLimiter, max(budget-m.liveRate, minBudgetShare*budget))
	}
}

// completedCount returns the acks and auto-ack deliveries since the move began, as far as the statistics show them.
func (m *destinationMonitor) completedCount() int64 {
	before, after := m.initial.Info.Stats, m.stats.Stats
	return after.Ack + after.DeliverNoAck + after.GetNoAck - before.Ack - before.DeliverNoAck - before.GetNoAck
}

// rejectedCount returns the first deliveries since the move began that are neither acked nor unacked.
func (m *destinationMonitor) rejectedCount() int64 {
	countUnsettled := func(q management.Queue) int64 {
		return q.Stats.Deliver + q.Stats.Get - q.Stats.Redeliver - q.Stats.Ack
	}
	return max(0, countUnsettled(m.stats)-countUnsettled(m.initial.Info)-max(0, m.stats.Unacked.Value-m.initial.Info.Unacked.Value))
}

func (m *destinationMonitor) hasConsumers() bool { return m.count.Consumers > 0 }

// hasDeliveryCounters reports whether the statistics show a delivery since the move began.
func (m *destinationMonitor) hasDeliveryCounters() bool {
	before, after := m.initial.Info.Stats, m.stats.Stats
	return after.Deliver+after.DeliverNoAck > before.Deliver+before.DeliverNoAck
}

// fetchUnackedCount returns the current unacked count, which only a classic queue reports without lag.
func (m *destinationMonitor) fetchUnackedCount(ctx context.Context, router *routing.Router) (count int64, isKnown bool) {
	if m.initial.Info.Type != "classic" {
		return 0, false
	}
	queue, err := router.Client.FetchQueueDepth(ctx, m.initial.Name)
	debuglog.IgnoreError("fetch the unacked count of queue "+m.initial.Name, err)
	return queue.Unacked.Value, err == nil && queue.Unacked.Valid
}

// fetchPendingCount estimates the number of the move's messages that the consumers have not settled.
func (m *destinationMonitor) fetchPendingCount(ctx context.Context, router *routing.Router) (count int64, includesUnacked bool) {
	count = int64(m.count.Ready - m.minReady)
	unackedCount, includesUnacked := m.fetchUnackedCount(ctx, router)
	count += max(0, unackedCount-m.initialUnacked)
	return min(count, m.sentCount.Load()), includesUnacked
}

// summarizeLoad leaves out a destination without consumers, which no rate can overload.
func summarizeLoad(monitors []*destinationMonitor) destinationLoad {
	var load destinationLoad
	var maxBacklog int64
	for _, monitor := range monitors {
		if !monitor.hasConsumers() {
			continue
		}
		backlog := int64(monitor.count.Ready - monitor.minReady)
		if backlog > maxBacklog {
			maxBacklog, load.slowestQueue = backlog, monitor.initial.Name
		}
		load.hasConsumers = true
		load.backlog += backlog
		load.completedCount += monitor.completedCount()
		load.completionRate += monitor.stats.Stats.CompletionRate()
		load.hasUnboundedPrefetch = load.hasUnboundedPrefetch || slices.ContainsFunc(monitor.stats.ConsumerDetails, hasUnboundedPrefetch)
	}
	return load
}

func hasUnboundedPrefetch(consumer management.Consumer) bool {
	return consumer.AckRequired && (consumer.Prefetch == 0 || consumer.Prefetch > maxBoundedPrefetch)
}
