package observe

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// maxChannelFetchCount limits the channel history requests, of about 3 ms each, in each pass of addChannelActivity.
const maxChannelFetchCount = 100

// channelKey identifies a channel in Observer.clientsByVhost.
type channelKey struct{ vhost, name string }

// addChannelActivity sets the Activity of the consumers that hold messages and sent no ack in the last statistics interval.
// If one has done so for diagnose.MinNoAckSeconds, it also sets that of the queue's other consumers, which shows the usual job length.
// For a focused queue it sets that of every consumer without a recent ack, which shows its idle time.
func (o *Observer) addChannelActivity(ctx context.Context, queues []*diagnose.Queue) {
	ctx, cancel := context.WithTimeout(ctx, clientListTimeout)
	defer cancel()
	focusedQueues := slices.DeleteFunc(slices.Clone(queues), func(q *diagnose.Queue) bool { return !o.isFocused(q) })
	// The counters of a queue that has one consumer already show whether that consumer is hung.
	queues = slices.DeleteFunc(slices.Clone(queues), func(q *diagnose.Queue) bool { return len(q.ConsumerDetails) < 2 && !isStream(q) })
	o.fetchChannelActivity(ctx, queues, func(channel management.Channel) bool { return channel.Unacked > 0 && channel.Stats.AckSeries.Rate == 0 })

	queues = slices.DeleteFunc(queues, func(q *diagnose.Queue) bool {
		return !slices.ContainsFunc(q.ConsumerDetails, func(c diagnose.Consumer) bool {
			return c.Activity != nil && c.Activity.NoAckSeconds >= diagnose.MinNoAckSeconds
		})
	})
	o.fetchChannelActivity(ctx, queues, func(management.Channel) bool { return true })
	o.fetchChannelActivity(ctx, focusedQueues, func(channel management.Channel) bool { return channel.Stats.AckSeries.Rate == 0 })
}

// fetchChannelActivity fetches the uncached channels of queues that isSelected accepts, and sets each Activity from the cache.
func (o *Observer) fetchChannelActivity(ctx context.Context, queues []*diagnose.Queue, isSelected func(management.Channel) bool) {
	var keys []channelKey
	for _, q := range queues {
		clients := o.clientsByVhost[q.Vhost]
		for _, consumer := range q.ConsumerDetails {
			key := channelKey{q.Vhost, consumer.Channel}
			channel, isListed := clients.channels[key.name]
			if isListed && len(keys) < maxChannelFetchCount && clients.activities[key.name] == nil && isSelected(channel) && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	activities := make([]*diagnose.ChannelActivity, len(keys))
	var group errgroup.Group
	group.SetLimit(maxConcurrentRequests)
	for i, key := range keys {
		group.Go(func() error {
			channel, err := o.client.FetchChannel(ctx, key.name, management.HistoryRange{Age: fineHistoryWindow, Step: fineStep})
			if err == nil {
				activities[i] = summarizeChannel(channel)
			}
			return err
		})
	}
	debuglog.IgnoreError("fetch channel history", group.Wait())
	for i, key := range keys {
		o.clientsByVhost[key.vhost].activities[key.name] = activities[i]
	}
	for _, q := range queues {
		for i := range q.ConsumerDetails {
			q.ConsumerDetails[i].Activity = o.clientsByVhost[q.Vhost].activities[q.ConsumerDetails[i].Channel]
		}
	}
}

// summarizeChannel derives the activity of channel from the history of its delivery and ack counters, which have the same timestamps.
// The unacked count has no history, so it is reconstructed backwards from the current value. Rejects make it an underestimate.
func summarizeChannel(channel management.Channel) *diagnose.ChannelActivity {
	activity := &diagnose.ChannelActivity{}
	deliveries, acks := channel.Stats.DeliverSeries.Samples, channel.Stats.AckSeries.Samples
	gapSeconds, isCurrentGap := 0.0, true
	for i := 1; i < min(len(deliveries), len(acks)); i++ {
		deliveredSince, ackedSince := deliveries[0].Sample-deliveries[i].Sample, acks[0].Sample-acks[i].Sample
		stepSeconds := float64(acks[i-1].Timestamp-acks[i].Timestamp) / 1000
		if deliveredSince == 0 {
			activity.NoDeliverySeconds += stepSeconds
		}
		if deliveredSince == 0 && ackedSince == 0 {
			activity.NoTrafficSeconds += stepSeconds
		}
		hadUnacked := deliveries[i].Sample > 0 && float64(channel.Unacked)-deliveredSince+ackedSince > 0
		if !hadUnacked || acks[i-1].Sample != acks[i].Sample {
			gapSeconds, isCurrentGap = 0, false
			continue
		}
		gapSeconds += stepSeconds
		if isCurrentGap {
			activity.NoAckSeconds = gapSeconds
		} else {
			activity.MaxAckGapSeconds = max(activity.MaxAckGapSeconds, gapSeconds)
		}
	}
	return activity
}
