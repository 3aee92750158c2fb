package observe

import (
	"cmp"
	"context"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

const (
	// A list of rates costs as much as a history for one in queuesPerHistory of its queues.
	// Up to maxCandidateCount histories are fetched even if the list would be cheaper.
	queuesPerHistory  = 20
	maxCandidateCount = 400
	// minBacklogDepth is the ready count from which a list of rates rarely shows that a queue is healthy.
	minBacklogDepth = 100
	// maxInflowRatio is the publish or delivery rate, as a multiple of the completion rate, above which a queue is a candidate.
	maxInflowRatio = 2
	// unackedToleranceCount (messages) and unackedToleranceRatio (of deliveries) allow for the different
	// sample times of the vhost and queue counters.
	unackedToleranceCount = 3
	unackedToleranceRatio = 0.001
)

// sumDepth returns the ready plus unacked messages of q. An unknown count is 0.
func sumDepth(q *diagnose.Queue) (n int64) {
	for _, part := range []*int64{q.Ready, q.Unacked} {
		if part != nil {
			n += *part
		}
	}
	return n
}

// requiresHistory reports whether the history of q must be fetched even if q is empty.
func (o *Observer) requiresHistory(q *diagnose.Queue) bool {
	history := o.histories[q.Key()]
	hasDelayed := q.Delayed != nil && *q.Delayed > 0
	mayBeUnhealthy := history != nil && history.mayBeUnhealthy
	return hasDelayed || q.PendingDeadLetters > 0 || q.Ready == nil || q.Down != "" || o.scope.HasExactName(q.Name) || mayBeUnhealthy || o.isFocused(q)
}

func (o *Observer) isFocused(q *diagnose.Queue) bool {
	focus := o.focus.Load()
	return focus != nil && slices.Contains(*focus, q.Key())
}

// fetchCandidateHistories fetches the history of the queues that may be unhealthy. The others keep only CurrentRates.
func (o *Observer) fetchCandidateHistories(ctx context.Context, inScope []*diagnose.Queue, totals []management.VhostTotals) error {
	if len(inScope) <= maxFullHistoryQueueCount {
		return o.fetchHistories(ctx, inScope)
	}
	candidates := slices.DeleteFunc(slices.Clone(inScope), func(q *diagnose.Queue) bool { return sumDepth(q) == 0 && !o.requiresHistory(q) })
	if !o.isRateListCheaper(candidates) && len(inScope) > largeBrokerQueueCount && !o.areCountersEnabled {
		if err := o.fetchHistories(ctx, candidates); err != nil || !hasUnattributedDeliveries(totals, o.vhost, candidates) {
			return err
		}
	}
	listed, err := o.client.ListQueueRates(ctx, o.vhost)
	if err != nil {
		return err
	}
	o.storeListedCounters(listed)
	return o.fetchHistories(ctx, o.selectCandidatesByRate(inScope, listed))
}

// isRateListCheaper reports whether a list of rates costs less than the histories that it could make unnecessary:
// those of the queues that have work in progress and no backlog.
func (o *Observer) isRateListCheaper(candidates []*diagnose.Queue) bool {
	avoidableCount := 0
	for _, q := range candidates {
		if hasUnacked(q) && sumDepth(q)-*q.Unacked < minBacklogDepth {
			avoidableCount++
		}
	}
	return avoidableCount > max(maxCandidateCount, o.lastQueueCount/queuesPerHistory)
}

// selectCandidatesByRate returns the queues in inScope that have no history yet and whose rates in listed may be unhealthy.
// It sets the consumer count and CurrentRates of the other queues.
func (o *Observer) selectCandidatesByRate(inScope []*diagnose.Queue, listed []management.Queue) []*diagnose.Queue {
	rates := make(map[diagnose.Key]*management.Queue, len(listed))
	for i, q := range listed {
		rates[diagnose.Key{Vhost: q.Vhost, Name: q.Name}] = &listed[i]
	}
	var candidates, auxiliary, redelivering, withUnacked []*diagnose.Queue
	for _, q := range inScope {
		r := rates[q.Key()]
		if q.CurrentRates == nil || r == nil {
			continue
		}
		inRate, outRate := r.Stats.PublishSeries.Rate, r.Stats.CompletionRate()
		hasExcessInflow := max(inRate, r.Stats.DeliverSeries.Rate) > maxInflowRatio*outRate
		if o.requiresHistory(q) || hasExcessInflow || float64(sumDepth(q)) > outRate || q.MaxLength != nil && sumDepth(q) >= *q.MaxLength {
			candidates = append(candidates, q)
			continue
		}
		setCurrentRates(q, r)
		if inRate > 0 && diagnose.ErrorName(q.Name) || mayBeDelayQueue(q) {
			auxiliary = append(auxiliary, q)
			continue
		}
		if outRate > 0 && r.Stats.Redeliver > 0 {
			redelivering = append(redelivering, q)
		} else if hasUnacked(q) && r.Consumers.Value > 1 {
			withUnacked = append(withUnacked, q)
		}
	}
	// If one consumer hangs and the others keep up, its unacked messages are the only sign.
	slices.SortStableFunc(withUnacked, func(a, b *diagnose.Queue) int { return cmp.Compare(*b.Unacked, *a.Unacked) })
	candidates = append(candidates, withUnacked[:min(len(withUnacked), maxFullHistoryQueueCount)]...)
	// A consumed dead-letter queue and a delay queue with a short TTL are often empty while messages pass through them.
	candidates = append(candidates, auxiliary[:min(len(auxiliary), maxFullHistoryQueueCount)]...)
	// Between two consumer crashes, the redelivery count is the only sign of a crash loop.
	computeRedeliveryRatio := func(q *diagnose.Queue) float64 {
		stats := rates[q.Key()].Stats
		return float64(stats.Redeliver) / float64(1+stats.Deliver)
	}
	slices.SortFunc(redelivering, func(a, b *diagnose.Queue) int {
		return cmp.Compare(computeRedeliveryRatio(b), computeRedeliveryRatio(a))
	})
	return append(candidates, redelivering[:min(len(redelivering), maxFullHistoryQueueCount)]...)
}

// setCurrentRates sets the consumer count and CurrentRates of q from its entry in the result of ListQueueRates.
func setCurrentRates(q *diagnose.Queue, listed *management.Queue) {
	outRate := listed.Stats.CompletionRate()
	q.Consumers = listed.Consumers.Ptr()
	q.CurrentRates = &diagnose.CurrentRates{In: new(max(listed.Stats.PublishSeries.Rate, outRate)), Out: &outRate}
}

func mayBeDelayQueue(q *diagnose.Queue) bool {
	hasNoConsumers := q.Consumers != nil && *q.Consumers == 0
	return hasNoConsumers && q.DeadLetterExchange != nil && (q.TTLSeconds != nil || diagnose.IsDelayName(q.Name))
}

// hasUnattributedDeliveries reports whether the vhost has deliveries without acks that candidates do not account for.
// This is the only sign of a queue whose consumers reject every message, because such a queue stays empty.
func hasUnattributedDeliveries(totals []management.VhostTotals, vhost string, candidates []*diagnose.Queue) bool {
	var unacked, delivered float64
	var from, to int64
	for _, t := range totals {
		if samples := t.Stats.DeliverSeries.Samples; len(samples) > 0 && (vhost == "" || t.Vhost == vhost) {
			delivered += t.Stats.DeliverSeries.Increase()
			unacked += t.Stats.DeliverSeries.Increase() + t.Stats.GetSeries.Increase() - t.Stats.AckSeries.Increase()
			from, to = samples[len(samples)-1].Timestamp, samples[0].Timestamp
		}
	}
	for _, q := range candidates {
		for i := 1; i < len(q.Samples); i++ {
			if a, b := q.Samples[i-1], q.Samples[i]; a.At >= from && b.At <= to {
				unacked -= float64(b.Delivered - a.Delivered - b.Acked + a.Acked)
			}
		}
	}
	return unacked > unackedToleranceCount+unackedToleranceRatio*delivered
}
