package observe

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// addStreamOffsets sets the Offsets of the consumers that use the stream protocol. It sends one request for each vhost that has any.
func (o *Observer) addStreamOffsets(ctx context.Context, queues []*diagnose.Queue) {
	ctx, cancel := context.WithTimeout(ctx, clientListTimeout)
	defer cancel()
	listedByVhost := map[string][]management.StreamConsumer{}
	for _, q := range queues {
		if !isStream(q) || !slices.ContainsFunc(q.ConsumerDetails, func(c diagnose.Consumer) bool { return c.HasNoCounters }) {
			continue
		}
		if _, isFetched := listedByVhost[q.Vhost]; !isFetched {
			listed, err := o.client.ListStreamConsumers(ctx, q.Vhost)
			debuglog.IgnoreError("list stream consumers", err)
			listedByVhost[q.Vhost] = listed
		}
		copyStreamOffsets(q, listedByVhost[q.Vhost])
	}
}

// copyStreamOffsets assigns each active subscription of q in listed to one consumer of the same connection.
func copyStreamOffsets(q *diagnose.Queue, listed []management.StreamConsumer) {
	for _, subscription := range listed {
		if subscription.Queue.Name != q.Name || subscription.Active != nil && !*subscription.Active {
			continue
		}
		index := slices.IndexFunc(q.ConsumerDetails, func(c diagnose.Consumer) bool {
			return c.Connection == subscription.Connection.Name && c.Offsets == nil
		})
		if index >= 0 {
			q.ConsumerDetails[index].Offsets = &diagnose.StreamOffsets{Lag: subscription.OffsetLag, ConsumedCount: subscription.ConsumedCount}
		}
	}
}
