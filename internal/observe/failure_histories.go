package observe

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// minDeadLetterCount is the number of dead letters within activityWindow below which a group cannot be failing at a measurable rate.
const minDeadLetterCount = 4

// fetchFailureHistories fetches the broker's hour of history for each group whose dead-letter queue is receiving messages.
// Each queue of a failing group may be healthy when read alone, and the verdict needs the time before the failures.
func (o *Observer) fetchFailureHistories(ctx context.Context, index *queueIndex) error {
	var pending []*diagnose.Queue
	for i := range index.all {
		deadLetterQueue := &index.all[i]
		if !isReceivingDeadLetters(deadLetterQueue) {
			continue
		}
		members := index.listRelatedQueues(deadLetterQueue)
		for _, member := range slices.Clone(members) {
			members = append(members, index.listRelatedQueues(member)...)
		}
		for _, q := range members {
			if len(q.Samples) > 0 && !o.histories[q.Key()].hasCoarseHistory && len(pending) < maxFullHistoryQueueCount && !slices.Contains(pending, q) {
				pending = append(pending, q)
			}
		}
	}
	return forEachQueue(ctx, pending, o.fetchWholeHistory)
}

func isReceivingDeadLetters(q *diagnose.Queue) bool {
	recent := listRecentSamples(q)
	if len(recent) == 0 {
		return false
	}
	first, last := recent[0], recent[len(recent)-1]
	arrivalCount := last.Ready - first.Ready + last.Acked - first.Acked + last.AutoAcked - first.AutoAcked
	return arrivalCount >= minDeadLetterCount && (len(q.DeadLettersFrom) > 0 && len(q.ConsumerDetails) == 0 || diagnose.ErrorName(q.Name))
}

// fetchWholeHistory also fetches the fine history of a queue that was never consumed, for which refreshFineHistory may fetch only a short window.
func (o *Observer) fetchWholeHistory(ctx context.Context, q *diagnose.Queue) error {
	if history := o.histories[q.Key()]; history.wasNeverConsumed() {
		if err := history.fetchSamples(ctx, o.client, q, management.HistoryRange{Age: fineHistoryWindow, Step: fineStep}); err != nil {
			return err
		}
	}
	return o.fetchCoarseHistory(ctx, q)
}
