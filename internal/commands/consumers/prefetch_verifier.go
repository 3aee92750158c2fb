package consumers

import (
	"context"
	"slices"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/prefetch"
)

// minWindowFill is the minimum ratio of unacked count to prefetch on a channel with a backlog; the remainder is in transit.
const minWindowFill = 0.9

// consumerSample is the result of one fetch of a queue and its consumers.
type consumerSample struct {
	queue management.Queue
	// consumers have the channel-wide prefetch instead of a listed 0, where the broker reports one.
	consumers []management.Consumer
	// channels holds, by name, the readable channels of the consumers that are listed with a prefetch of 0.
	channels map[string]management.Channel
}

func fetchConsumerSample(ctx context.Context, client *broker.Client, queueName string) (consumerSample, error) {
	queue, err := client.FetchQueue(ctx, queueName)
	if err != nil {
		return consumerSample{}, err
	}
	sample := consumerSample{queue, slices.DeleteFunc(queue.ConsumerDetails, management.Consumer.IsSpillwayConsumer), map[string]management.Channel{}}
	for i, c := range sample.consumers {
		if c.Prefetch != 0 || !c.AckRequired || c.Channel.Name == "" {
			continue
		}
		channel, err := client.FetchChannel(ctx, c.Channel.Name, management.HistoryRange{})
		debuglog.IgnoreError("fetch channel", err)
		if err == nil && channel.State != "" { // a new channel has no statistics yet
			sample.channels[c.Channel.Name] = channel
			sample.consumers[i].Prefetch = channel.SharedPrefetch
		}
	}
	return sample, nil
}

// isPrefetchKnown reports whether c.Prefetch is the consumer's real limit. A listed 0 is either unlimited
// or a channel-wide limit, which RabbitMQ 4 does not report.
func (s consumerSample) isPrefetchKnown(c management.Consumer, majorVersion int) bool {
	_, usesPackage := c.Arguments.LookupString(prefetch.Marker)
	_, hasChannel := s.channels[c.Channel.Name]
	rejectsChannelWideLimit := s.queue.Type == "quorum" || s.queue.Type == "stream"
	return c.Prefetch != 0 || usesPackage || rejectsChannelWideLimit || hasChannel && majorVersion < 4
}

// countUnacked returns the unacked count of c's channel, or the queue's mean if that channel cannot be read.
func (s consumerSample) countUnacked(c management.Consumer) float64 {
	channel, hasChannel := s.channels[c.Channel.Name]
	if hasChannel {
		return float64(channel.Unacked)
	}
	return float64(s.queue.Unacked.Value) / float64(max(1, len(selectManualAckConsumers(s.consumers))))
}

// prefetchVerifier decides which consumers have applied a requested prefetch.
type prefetchVerifier struct {
	requested    int64
	majorVersion int
	before       consumerSample
	// verified holds the channels and tags of the consumers whose unacked count has matched in any sample.
	verified map[[2]string]bool
}

// verifyConsumer uses the listed prefetch if it is known, and otherwise the unacked count.
func (v *prefetchVerifier) verifyConsumer(sample consumerSample, c management.Consumer) bool {
	if sample.isPrefetchKnown(c, v.majorVersion) {
		return int64(c.Prefetch) == v.requested
	}
	key := [2]string{c.Channel.Name, c.Tag}
	if v.matchesUnackedCount(sample, c) {
		v.verified[key] = true
	}
	return v.verified[key]
}

func (v *prefetchVerifier) matchesUnackedCount(sample consumerSample, c management.Consumer) bool {
	hasBacklog := sample.queue.Ready.Value > 0
	if v.requested == 0 {
		return sample.queue.Ready.Valid && !hasBacklog // an unlimited consumer leaves no ready messages
	}
	limit, unacked := float64(v.requested), sample.countUnacked(c)
	isNearLimit := func(count float64) bool { return count >= minWindowFill*limit && count <= limit }
	return hasBacklog && (unacked == limit || isNearLimit(unacked) && !isNearLimit(v.before.countUnacked(c)))
}
