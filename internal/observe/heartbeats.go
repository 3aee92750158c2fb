package observe

import (
	"context"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// addHeartbeatStatus sets HasMissedHeartbeats on the consumers that may hold scheduled messages. A suspended worker and a worker
// that waits for the scheduled time have the same queue statistics, but only the latter sends heartbeats.
func (o *Observer) addHeartbeatStatus(ctx context.Context, snapshot *diagnose.Snapshot) {
	ctx, cancel := context.WithTimeout(ctx, clientListTimeout)
	defer cancel()
	var queues []*diagnose.Queue
	for i := range snapshot.Queues {
		q := &snapshot.Queues[i]
		if hasUnacked(q) && q.HasSchedulingConsumers() && !hasLatestAck(q) && len(queues) < maxFullHistoryQueueCount {
			queues = append(queues, q)
		}
	}
	debuglog.IgnoreError("fetch connection heartbeats", forEachQueue(ctx, queues, o.fetchHeartbeatStatus))
}

// hasLatestAck reports whether the newest interval of q has an ack.
func hasLatestAck(q *diagnose.Queue) bool {
	count := len(q.Samples)
	return count > 1 && q.Samples[count-1].Acked > q.Samples[count-2].Acked
}

// fetchHeartbeatStatus stops at the first live connection, because the verdict changes only if none is live.
func (o *Observer) fetchHeartbeatStatus(ctx context.Context, q *diagnose.Queue) error {
	for i := range q.ConsumerDetails {
		consumer := &q.ConsumerDetails[i]
		if consumer.ReceiveBytesRate == nil || *consumer.ReceiveBytesRate > 0 {
			return nil
		}
		traffic, err := o.client.FetchConnectionTraffic(ctx, consumer.Connection)
		if err != nil || !traffic.HasMissedHeartbeats() {
			return err
		}
		consumer.HasMissedHeartbeats = true
	}
	return nil
}
