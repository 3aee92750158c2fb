package diagnose

// classifyScheduled applies when a framework holds messages unacked until their time, and they dominate the queue.
func classifyScheduled(f *features) *assessment {
	if !f.mayHoldScheduledMessages() || len(f.snapshot.Alarms) > 0 || classifyConsumerTimeout(f) != nil {
		return nil
	}
	// A restart redelivers every held message once. More redeliveries, or rejections without acks, are failures.
	redeliveredCount := f.history.takeLast(failureWindowSeconds).sum(getRedelivered)
	// Deliveries that a lagging depth sample does not include yet look like rejections.
	minRejectedCount := max(minEventCount, sampleLagSeconds*f.silence.takeLast(failureWindowSeconds).computeRate(getDelivered))
	if redeliveredCount > deployRedeliveryFactor*toFloat(f.Unacked) || f.failures.rejected*f.failures.seconds >= minRejectedCount {
		return nil
	}
	isSilenceLong := f.silence.sumSeconds() >= minWindowSeconds
	switch {
	case isSilenceLong && f.haveAllConsumersMissedHeartbeats():
		a := assessHungConsumers(f.silence)
		a.notes = append(a.notes, describeMissedHeartbeats)
		return a
	case f.isScheduledAckOverdue() || !f.isTakingAllMessages() && f.haveRegularAcksStopped():
		return f.addScheduledAlternative(assessHungConsumers(f.silence))
	case !f.isTakingAllMessages():
		return f.addScheduledAlternative(classifySilence(f))
	case isDramatiqDelayName(f.Name) || f.areUnackedMostlyHeld():
		return &assessment{state: Parked, cause: Scheduled, summary: describeHeldMessages, notes: []message{describeSchedulerCheck}}
	case isSilenceLong:
		return &assessment{state: Healthy, summary: describeHeldMessages}
	}
	return nil
}

// classifyScheduledAmongWork applies when work completes and only the unacked count is high, which scheduled messages explain.
func classifyScheduledAmongWork(f *features) *assessment {
	if !f.mayHoldScheduledMessages() || !f.isTakingAllMessages() || f.isDropping {
		return nil
	}
	return classifyHealthy(f)
}

// classifyIdleScheduler applies when a scheduling framework holds nothing at this moment: its delay queue is in use but empty,
// or its workers have just restarted and the broker has requeued what they held.
func classifyIdleScheduler(f *features) *assessment {
	isDramatiqDelayQueue := isDramatiqDelayName(f.Name) && f.limits.Role != RoleWork
	if isDramatiqDelayQueue && f.getDepth() == 0 && f.history.sum(getDelivered) > 0 {
		return &assessment{state: Parked, cause: Scheduled, summary: describeHeldMessages}
	}
	if (isDramatiqDelayQueue || f.HasSchedulingConsumers()) && f.wereHeldMessagesJustRequeued() {
		return &assessment{state: Parked, cause: Scheduled, summary: describeSchedulerRestart}
	}
	return nil
}

// addScheduledAlternative adds the secondary cause Scheduled to a hang that the data cannot distinguish from scheduled messages,
// so that kick is not advised. Celery raises its prefetch for each scheduled task, so its ready messages show a hang.
func (f *features) addScheduledAlternative(a *assessment) *assessment {
	if a != nil && a.cause == HungConsumers && (isDramatiqDelayName(f.Name) || f.isTakingAllMessages()) {
		a.addCause(Scheduled, describeSchedulerCheck)
	}
	return a
}
