package diagnose

import "slices"

// celeryProduct is the client_properties.product of Celery's AMQP library, and celeryDefaultQueue its default queue.
const (
	celeryProduct      = "py-amqp"
	celeryDefaultQueue = "celery"
)

// HasSchedulingConsumers reports whether the consumers of q belong to a framework that holds scheduled messages unacked.
func (q *Queue) HasSchedulingConsumers() bool {
	return toFloat(q.Consumers) > 0 && (isDramatiqDelayName(q.Name) || q.hasCeleryConsumers())
}

// hasCeleryConsumers uses the queue name if the user cannot list the consumers' connections.
func (q *Queue) hasCeleryConsumers() bool {
	if slices.ContainsFunc(q.ConsumerDetails, func(c Consumer) bool { return c.Product != "" }) {
		return !slices.ContainsFunc(q.ConsumerDetails, func(c Consumer) bool { return c.Product != "" && c.Product != celeryProduct })
	}
	return q.Name == celeryDefaultQueue
}

// mayHoldScheduledMessages reports whether the unacked messages may be waiting for their time.
func (f *features) mayHoldScheduledMessages() bool {
	isConfiguredAsWork := f.limits.Role == RoleWork && isDramatiqDelayName(f.Name)
	return f.HasSchedulingConsumers() && toFloat(f.Unacked) > 0 && !isConfiguredAsWork
}

// isTakingAllMessages reports whether no message waits for a consumer. A scheduling framework always leaves room in its prefetch.
func (f *features) isTakingAllMessages() bool {
	// A worker raises its prefetch some time after a delivery, so allow the deliveries of one interval.
	return toFloat(f.Ready) <= sampleSeconds*f.history.takeLast(sampleSeconds).computeRate(getDelivered)
}

// areUnackedMostlyHeld reports whether messages stay unacked for longer than backlogWaitSeconds, by Little's law.
func (f *features) areUnackedMostlyHeld() bool {
	window := f.history.takeLast(coarseSampleSeconds)
	return max(toFloat(f.Unacked), window.findMax(getUnacked)) >= max(minEventCount, backlogWaitSeconds*window.computeRate(getCompleted))
}

// wereHeldMessagesJustRequeued reports whether messages that are now ready or have no consumer were all unacked within minWindowSeconds.
func (f *features) wereHeldMessagesJustRequeued() bool {
	half := f.getDepth() / 2
	return (toFloat(f.Ready) > half || f.hasNoConsumers() && half > 0) && f.history.takeLast(minWindowSeconds).countMatches(func(v *interval) bool {
		return v.startUnacked > half && v.startUnacked == v.startDepth
	}) > 0
}

// haveAllConsumersMissedHeartbeats reports whether every consumer's process has stopped sending frames.
func (f *features) haveAllConsumersMissedHeartbeats() bool {
	return len(f.ConsumerDetails) > 0 && !slices.ContainsFunc(f.ConsumerDetails, func(c Consumer) bool { return !c.HasMissedHeartbeats })
}

// haveRegularAcksStopped reports whether acks were continuous until a silence in which several more were expected.
// The usual ack gap does not apply, because the first one is the scheduled delay.
func (f *features) haveRegularAcksStopped() bool {
	seconds, baseline := f.silence.sumSeconds(), f.history.dropSuffix(f.silence).takeLast(failureWindowSeconds)
	return seconds >= minWindowSeconds && baseline.computeRate(getCompleted)*seconds >= minRateCount && baseline.countMatches(hasNoCompletion) <= 1
}

// isScheduledAckOverdue reports whether acks followed deliveries at a constant delay, and have stopped while deliveries continue.
func (f *features) isScheduledAckOverdue() bool {
	seconds := f.silence.sumSeconds()
	before := f.history.dropSuffix(f.silence)
	baseline := before.takeLast(failureWindowSeconds)
	if !f.haveRegularAcksStopped() {
		return false
	}
	// If deliveries fell as well, the messages with short delays have ended and those with long delays remain.
	if f.silence.computeRate(getDelivered) < baseline.computeRate(getDelivered)-baseline.computeRate(getCompleted)/2 {
		return false
	}
	// With a constant delay, the messages that were unacked when acks stopped become due in the order of their delivery.
	start := len(before)
	for remaining := f.silence[0].startUnacked; remaining > 0 && start > 0; start-- {
		remaining -= before[start-1].delivered
	}
	firstDue := f.history[min(start+1, len(before))].end
	return f.history.sliceByTime(firstDue-1, firstDue+int64((seconds-2*sampleSeconds)*1000)).sum(getDelivered) >= minRateCount
}

// measureDelayQueueRates returns the rates of a delay queue. The broker counts no dead-lettered arrival and no expiry,
// and in a steady state the depth shows neither, so they come from the rejections of its sources or from Little's law.
func (f *features) measureDelayQueueRates() *rateSummary {
	window := f.history.takeLast(failureWindowSeconds)
	if len(window) == 0 {
		return nil
	}
	rates, routedRate := window.summarizeRates(), 0.0
	for _, source := range f.peers.findQueues(f.Vhost, f.DeadLettersFrom) {
		if len(source.DeadLettersTo) == 1 {
			routedRate += f.selectPeerWindow(source, window).summarizeRates().rejected
		}
	}
	if routedRate == 0 && len(f.DeadLettersFrom) > 0 && f.TTLSeconds != nil && *f.TTLSeconds > 0 && *f.TTLSeconds <= failureWindowSeconds {
		meanDepth := window.computeRate(func(v *interval) float64 { return v.depth * v.seconds })
		routedRate = max(0, meanDepth / *f.TTLSeconds - window.computeRate(getPublished))
	}
	rates.in = max(rates.in, window.computeRate(getPublished)+routedRate)
	return &rates
}
