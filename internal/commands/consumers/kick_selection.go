package consumers

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// fetchStuckConnections returns the connections to close, and whether any channel of the queue sends acks.
func (a *kickAction) fetchStuckConnections(ctx context.Context) (stuck map[string]string, hasAckingChannel bool, err error) {
	verdict := a.observation.Verdict
	if verdict.Cause == diagnose.NoActiveConsumer {
		stuck, err = a.fetchInactiveConnections(ctx)
		return stuck, false, err
	}
	stuck = map[string]string{}
	// If the queue receives no acks at all, the acks of a channel are for other queues.
	isQueueHung := verdict.Cause == diagnose.HungConsumers
	for _, consumer := range selectManualAckConsumers(a.consumers) {
		connection := consumer.Channel.Connection
		if consumer.Channel.Name == "" {
			// An MQTT consumer has a connection, but no channel whose counters could be checked.
			if isQueueHung && connection != "" {
				stuck[connection] = a.formatConsumerName(consumer)
			}
			continue
		}
		channel, err := a.job.Client.FetchChannel(ctx, consumer.Channel.Name, management.HistoryRange{Age: noAckThreshold, Step: channelSampleInterval})
		if errors.Is(err, brokererr.ErrNotFound) {
			debuglog.IgnoreError("fetch channel", err)
			continue
		} else if err != nil {
			return nil, false, err
		}
		hasAckingChannel = hasAckingChannel || channel.Stats.AckSeries.Increase() > 0
		// The verdict allows for the queue's job length, so a consumer that it does not name may be in a long job.
		isExcluded := len(verdict.HungConnections) > 0 && !slices.Contains(verdict.HungConnections, connection)
		if channel.Unacked > 0 && !isExcluded && (isQueueHung || hasStoppedAcking(channel)) {
			stuck[connection] = a.formatConsumerName(consumer)
		}
	}
	return stuck, hasAckingChannel, nil
}

// fetchInactiveConnections returns the connections of all the consumers, or none if deliveries have resumed since the verdict.
func (a *kickAction) fetchInactiveConnections(ctx context.Context) (map[string]string, error) {
	queue, err := a.job.Client.FetchQueueDepth(ctx, a.queue)
	if err != nil {
		return nil, err
	}
	inactive := map[string]string{}
	if queue.Unacked.Value > 0 || queue.Ready.Value == 0 {
		return inactive, nil
	}
	for _, consumer := range a.consumers {
		if consumer.Channel.Connection != "" {
			inactive[consumer.Channel.Connection] = a.formatConsumerName(consumer)
		}
	}
	return inactive, nil
}

// hasStoppedAcking reports whether channel sent no ack during its history, and has unacked messages from before that period.
// The second condition excludes a consumer that rejects every message.
func hasStoppedAcking(channel management.Channel) bool {
	deliveries := channel.Stats.DeliverSeries.Samples
	return channel.Stats.AckSeries.Increase() == 0 && len(deliveries) > 1 && deliveries[len(deliveries)-1].Sample > 0 &&
		channel.Stats.DeliverSeries.Increase() < float64(channel.Unacked)
}

// describeSelection returns the phrase of the plan's summary that says which connections are closed.
func (a *kickAction) describeSelection() string {
	if len(a.options.connections) > 0 {
		return "consuming from " + a.queue
	}
	if a.observation.Verdict.Cause == diagnose.NoActiveConsumer {
		return "with inactive consumers of " + a.queue
	}
	return "with unacked messages of " + a.queue + " and no acks"
}
