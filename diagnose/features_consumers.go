package diagnose

import (
	"math"
	"slices"
)

// inferMissingStatistics returns q, or a copy of it with estimates for what the broker does not report about its consumers.
func inferMissingStatistics(q *Queue) *Queue {
	if q.Type == "stream" {
		return q
	}
	return inferChannelPrefetch(inferUncountedCompletions(q))
}

func (q *Queue) hasUncountedConsumer() bool {
	return slices.ContainsFunc(q.ConsumerDetails, func(c Consumer) bool { return c.HasNoCounters && !c.Standby })
}

// inferUncountedCompletions adds to the counters the messages that left q through a consumer that has no counters.
// If the broker counts neither its publishers nor its consumers, it sets DepthOnly instead.
func inferUncountedCompletions(q *Queue) *Queue {
	if q.DepthOnly || len(q.Samples) < 2 || !q.hasUncountedConsumer() {
		return q
	}
	inferred := *q
	last := q.Samples[len(q.Samples)-1]
	first := q.Samples[slices.IndexFunc(q.Samples, func(s Sample) bool { return float64(last.At-s.At)/1000 <= fineHistorySeconds })]
	if last.Published == first.Published && last.Acked == first.Acked && last.AutoAcked == first.AutoAcked {
		inferred.DepthOnly = true
		return &inferred
	}
	inferred.Samples = slices.Clone(q.Samples)
	var total int64
	for i := 1; i < len(q.Samples); i++ {
		if !isDepartureCountNoise(q.Samples, i) {
			total += max(0, countUncountedDepartures(q.Samples[i-1], q.Samples[i]))
		}
		inferred.Samples[i].Delivered += total
		inferred.Samples[i].Acked += total
	}
	return &inferred
}

// countUncountedDepartures returns the messages that left the queue between two samples, less those that the counters include.
func countUncountedDepartures(from, to Sample) int64 {
	growth := to.Ready + to.Unacked - from.Ready - from.Unacked
	return to.Published - from.Published - growth - (to.Acked - from.Acked) - (to.AutoAcked - from.AutoAcked)
}

// isDepartureCountNoise reports whether the interval that ends at index is in a window whose departures do not differ
// significantly from 0. The depth and the publish counter are read at different times, so their difference has random error.
func isDepartureCountNoise(samples []Sample, index int) bool {
	const windowLength = int(minEventCount)
	for start := max(0, index-windowLength); start < index && start+windowLength < len(samples); start++ {
		from, to := samples[start], samples[start+windowLength]
		arrivalRate := float64(to.Published-from.Published) * 1000 / float64(to.At-from.At)
		standardError := math.Sqrt(2 * sampleSeconds * arrivalRate)
		isGrowing := to.Ready > from.Ready
		departureCount := float64(countUncountedDepartures(from, to))
		if isGrowing && departureCount <= min(minZScore*standardError, minorShare*float64(to.Published-from.Published)) {
			return true
		}
	}
	return false
}

// inferChannelPrefetch replaces each prefetch of 0 that is in fact a channel-wide limit. RabbitMQ 4 does not report that limit,
// but an unlimited consumer leaves no message ready, so the unacked count next to a lasting backlog is the limit.
func inferChannelPrefetch(q *Queue) *Queue {
	isUnlimited := func(c Consumer) bool { return c.Prefetch == 0 && !c.AutoAck && !c.Standby && !c.HasNoCounters }
	if !slices.ContainsFunc(q.ConsumerDetails, isUnlimited) {
		return q
	}
	unackedPerConsumer := measureSaturatedUnacked(q)
	inferred := *q
	inferred.ConsumerDetails = slices.Clone(q.ConsumerDetails)
	for i, c := range q.ConsumerDetails {
		if !isUnlimited(c) {
			continue
		}
		// A larger count may be the limit of the TCP buffers.
		limit := max(unackedPerConsumer, toFloat(c.Unacked))
		if c.ChannelPrefetch > 0 {
			inferred.ConsumerDetails[i].Prefetch = c.ChannelPrefetch
		} else if unackedPerConsumer > 0 && limit < largePrefetch {
			inferred.ConsumerDetails[i].Prefetch = int(limit)
		}
	}
	return &inferred
}

// measureSaturatedUnacked returns the highest unacked count per active consumer in the newest samples,
// or 0 unless messages were ready in all of them.
func measureSaturatedUnacked(q *Queue) float64 {
	if len(q.Samples) < minEventCount || toFloat(q.Ready) == 0 {
		return 0
	}
	unackedCount := toFloat(q.Unacked)
	for _, sample := range q.Samples[len(q.Samples)-minEventCount:] {
		if sample.Ready == 0 {
			return 0
		}
		unackedCount = max(unackedCount, float64(sample.Unacked))
	}
	if q.SingleActive {
		return unackedCount
	}
	return math.Ceil(unackedCount / float64(len(q.ConsumerDetails)))
}

// listSuspectConsumers returns the consumers that have held messages without an ack for longer than any recent job of the queue took.
func (f *features) listSuspectConsumers() []Consumer {
	maxGapSeconds := 0.0
	for _, c := range f.ConsumerDetails {
		if c.Activity != nil {
			maxGapSeconds = max(maxGapSeconds, c.Activity.MaxAckGapSeconds)
		}
	}
	var suspects []Consumer
	for _, c := range f.ConsumerDetails {
		if c.Activity == nil || c.AutoAck || c.Standby || toFloat(c.Unacked) == 0 {
			continue
		}
		minSeconds := max(MinNoAckSeconds, precedentFactor*(maxGapSeconds+sampleSeconds))
		// A long job on a single message delays no other message.
		if toFloat(c.Unacked) == 1 && f.Type != "stream" {
			minSeconds = max(minSeconds, f.limits.MaxWait.Seconds())
		}
		if c.Activity.NoAckSeconds >= minSeconds {
			suspects = append(suspects, c)
		}
	}
	return suspects
}

// listHungConsumers returns the suspects that completed nothing while each other consumer completed minPeerCompletionCount messages.
func (f *features) listHungConsumers() []Consumer {
	suspects := f.listSuspectConsumers()
	workingCount := float64(len(f.ConsumerDetails) - len(suspects))
	if workingCount == 0 || toFloat(f.Unacked) < float64(len(suspects)) {
		return nil
	}
	return slices.DeleteFunc(suspects, func(c Consumer) bool {
		// A consumer that still receives messages may be holding them until their scheduled time.
		isScheduling := c.Activity.NoDeliverySeconds < minWindowSeconds && f.HasSchedulingConsumers()
		return isScheduling || f.history.takeLast(c.Activity.NoAckSeconds).sum(getCompleted) < minPeerCompletionCount*workingCount
	})
}

// getConsumerTimeoutSeconds returns the timeout that the consumers report, or else the broker's default.
func (f *features) getConsumerTimeoutSeconds() float64 {
	for _, c := range f.ConsumerDetails {
		if c.TimeoutSeconds > 0 {
			return c.TimeoutSeconds
		}
	}
	return defaultConsumerTimeoutSeconds
}

// findTimeoutLoop returns the trailing intervals without a completion if their last redelivery
// came one consumer timeout after a delivery, and otherwise nil.
func (f *features) findTimeoutLoop() series {
	quiet := f.history.takeLastWhile(hasNoCompletion)
	redeliveries := quiet.findRuns(hasRedeliveries)
	if len(redeliveries) == 0 {
		return nil
	}
	// By Little's law, this is the mean time from a delivery to its requeue. Crashes and nacks make it far shorter than the timeout.
	holdSeconds := quiet.sum(func(v *interval) float64 { return v.unacked * v.seconds }) / quiet.sum(getRedelivered)
	timeoutSeconds := f.getConsumerTimeoutSeconds()
	if holdSeconds < minorShare*timeoutSeconds {
		return nil
	}
	last := redeliveries[len(redeliveries)-1]
	earliest := last.startMillis() - int64((timeoutSeconds+timeoutCheckSeconds+sampleLagSeconds)*1000)
	latest := last.endMillis() - int64((timeoutSeconds-sampleLagSeconds)*1000)
	// The interval before quiet has the last completions, and may have the deliveries that followed them.
	for _, v := range f.history[max(0, len(f.history)-len(quiet)-1):] {
		start := v.end - int64(v.seconds*1000)
		isFirstDelivery := start == f.history.startMillis() && v.startUnacked > 0
		if (v.delivered > 0 || isFirstDelivery) && v.end >= earliest && start <= latest && v.end <= last.startMillis() {
			return quiet
		}
	}
	return nil
}
