package observe

import (
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// estimateDelayedCount derives the delayed count from the totals, since ListQueueDepths returns no messages_delayed.
// The estimate includes messages that await at-least-once dead-lettering. It is nil if q cannot delay messages.
func estimateDelayedCount(q management.Queue, overview management.Overview) *int64 {
	if q.Type != "quorum" || !overview.IsAtLeast(4, 3) || !q.Total.Valid {
		return nil
	}
	return new(max(0, q.Total.Value-q.Ready.Value-q.Unacked.Value))
}

// refineDelayedCount corrects estimate with the queue's statistics. These lag the depths by about 5 s,
// so a messages_delayed of 0 does not override a positive estimate.
func refineDelayedCount(estimate *int64, statistics management.Queue) *int64 {
	if estimate == nil {
		return statistics.Delayed.Ptr()
	}
	return new(max(statistics.Delayed.Value, *estimate-statistics.DeadLetterPending.Value))
}

// estimatePendingDeadLetters derives messages_dlx from the totals, since ListQueueDepths does not return it.
// The queue's statistics replace the estimate when its history is fetched.
func estimatePendingDeadLetters(q management.Queue, delayed *int64) int64 {
	if q.Type != "quorum" || delayed != nil {
		return 0
	}
	return max(0, q.Total.Value-q.Ready.Value-q.Unacked.Value)
}
