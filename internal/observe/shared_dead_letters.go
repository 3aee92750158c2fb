package observe

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
)

// maxSharedQueueCount bounds the history requests for dead-letter queues that are related to no queue in scope by route or name.
const maxSharedQueueCount = 10

// fetchSharedDeadLetterQueues fetches the data that attributes the messages of a dead-letter queue which any consumer may
// publish to, such as "error": its history and, while it receives messages, the completion rates of all other queues.
func (o *Observer) fetchSharedDeadLetterQueues(ctx context.Context, index *queueIndex) error {
	var shared []*diagnose.Queue
	for i := range index.all {
		q := &index.all[i]
		isWithinLimit := hasRecentPublishes(q) || !hasHistory(q) && len(shared) < maxSharedQueueCount
		if sumDepth(q) > 0 && isWithinLimit && diagnose.ErrorName(q.Name) && !slices.ContainsFunc(index.listGroupMembers(q), hasWorkQueueName) {
			shared = append(shared, q)
		}
	}
	if err := o.fetchHistories(ctx, shared); err != nil {
		return err
	}
	if !slices.ContainsFunc(shared, hasRecentPublishes) {
		return nil
	}
	return o.fetchCompletingQueues(ctx, index)
}

func hasWorkQueueName(q *diagnose.Queue) bool {
	_, hasRoleWord := diagnose.ParseGroupName(q.Name)
	return !hasRoleWord
}

// fetchCompletingQueues sets the rates of each queue that has neither history nor rates. It fetches the history
// of the queues that complete messages, unless there are more than maxFullHistoryQueueCount.
func (o *Observer) fetchCompletingQueues(ctx context.Context, index *queueIndex) error {
	if slices.ContainsFunc(index.all, func(q diagnose.Queue) bool { return !hasHistory(&q) && q.CurrentRates.Out == nil }) {
		listed, err := o.client.ListQueueRates(ctx, o.vhost)
		if err != nil {
			return err
		}
		for _, rates := range listed {
			for _, q := range index.findQueues(rates.Vhost, []string{rates.Name}) {
				if !hasHistory(q) {
					setCurrentRates(q, &rates)
				}
			}
		}
	}
	var completing []*diagnose.Queue
	for i := range index.all {
		if q := &index.all[i]; isCompleting(q) {
			completing = append(completing, q)
		}
	}
	if len(completing) > maxFullHistoryQueueCount {
		return nil
	}
	return o.fetchHistories(ctx, completing)
}

// isCompleting reports whether q has no history and a positive completion rate.
func isCompleting(q *diagnose.Queue) bool {
	return !hasHistory(q) && q.CurrentRates.Out != nil && *q.CurrentRates.Out > 0
}
