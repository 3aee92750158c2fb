package observe

import (
	"context"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// FetchFullHistory is FetchSnapshot with the broker's whole hour of samples for every queue, including those that are healthy now.
// It makes two requests for each queue.
func (o *Observer) FetchFullHistory(ctx context.Context) (*diagnose.Snapshot, error) {
	snapshot, err := o.FetchSnapshot(ctx)
	if err != nil || o.IsSampling() {
		return snapshot, err
	}
	queues := make([]*diagnose.Queue, len(snapshot.Queues))
	for i := range snapshot.Queues {
		queues[i] = &snapshot.Queues[i]
		queues[i].CurrentRates = nil
		o.touchHistory(queues[i])
	}
	return snapshot, forEachQueue(ctx, queues, o.fetchWholeHour)
}

func (o *Observer) fetchWholeHour(ctx context.Context, q *diagnose.Queue) error {
	history := o.histories[q.Key()]
	err := history.fetchSamples(ctx, o.client, q, management.HistoryRange{Age: fineHistoryWindow, Step: fineStep})
	if err != nil {
		return err
	}
	history.copyToQueue(q)
	if len(history.samples) == 0 || history.hasCoarseHistory {
		return nil
	}
	return o.fetchCoarseHistory(ctx, q)
}
