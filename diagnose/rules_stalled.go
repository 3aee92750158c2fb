package diagnose

func classifyDown(f *features) *assessment {
	if f.Down == "" {
		return nil
	}
	return &assessment{state: Stalled, cause: Broker, summary: describeDown}
}

func classifyNoConsumers(f *features) *assessment {
	isLosingMessages := f.recent.dropped > 0 && f.recent.out == 0 && f.DeadLetterExchange == nil && f.isBounded()
	if !f.isUnattended() || f.Moving && f.recent.out > 0 || f.getDepth() == 0 && !isLosingMessages {
		return nil
	}
	// The broker lists a new consumer some seconds late, but shows its unacked messages at once.
	if len(f.history) < 2 && toFloat(f.Unacked) > 0 && !f.Moving {
		return assessTooNew()
	}
	if a := classifyFlapping(f); a != nil && f.history.takeLast(minWindowSeconds+sampleSeconds).sum(getCompleted) > 0 {
		return a
	}
	// A deploy removes the consumers for a few seconds. The depth shows for how long they have been absent.
	if f.history.takeLast(minWindowSeconds).sum(getCompleted) > 0 && f.getDepth() < sampleLagSeconds*f.recent.in {
		return &assessment{state: Healthy, summary: describeRestart}
	}
	return &assessment{state: Stalled, cause: NoConsumers, summary: describeNoConsumers, span: f.silence,
		notes: []message{describeLastCompletion, describeDropping}}
}

// classifyAlarm applies when a resource alarm has stopped a queue that had work.
func classifyAlarm(f *features) *assessment {
	if len(f.snapshot.Alarms) == 0 {
		return nil
	}
	silence := f.history.takeLastWhile(hasNoCompletion)
	expectedCount := f.selectBeforeSilence(silence).computeRate(getCompleted) * silence.sumSeconds()
	if len(silence) < 2 || expectedCount < minEventCount && f.getDepth() == 0 {
		return nil
	}
	return &assessment{state: Stalled, cause: Broker, summary: describeAlarmStall, span: silence, notes: []message{describeLastCompletion}}
}

// classifyFlapping applies when consumers disconnect repeatedly. Each disconnection requeues messages and interrupts completions.
func classifyFlapping(f *features) *assessment {
	window, isIntermittent := f.restarts.window, !f.restarts.isContinuous
	if len(window) == 0 {
		return nil
	}
	// Batches also interrupt completions, so with batches one burst of redeliveries is only a deploy.
	isSawtooth := isIntermittent && f.restarts.dropCount >= 2 && (len(window.findRuns(hasRedeliveries)) >= 2 || f.findBatchCycle() == nil)

	// A rolling deploy also replaces every consumer, but the new consumers keep up, and each prefetch is requeued at most once.
	totalPrefetch := 0.0
	for _, c := range f.ConsumerDetails {
		totalPrefetch += float64(c.Prefetch)
	}
	burstCount, last := window.countMatches(hasRedeliveries), window.takeLast(failureWindowSeconds).summarizeRates()
	isBehind := toFloat(f.Ready) > max(2*f.recent.out, sampleSeconds) && f.recent.net > -minorShare*f.recent.in
	isRepeatingWork := isIntermittent && burstCount >= minEventCount && last.redelivered > minorShare*last.out
	exceedsOneDeploy := isIntermittent && totalPrefetch > 0 && window.findMax(getUnacked) <= totalPrefetch &&
		window.sum(getRedelivered) > max(deployRedeliveryFactor*totalPrefetch, minRateCount)
	isRestarting := burstCount >= 2 && f.areAllConsumersRecent() && (isBehind || isRepeatingWork || exceedsOneDeploy)
	if !isSawtooth && !isRestarting {
		return nil
	}
	return &assessment{state: Stalled, cause: Flapping, summary: describeFlapping, span: window, notes: []message{describeRecentConsumers}}
}

// classifySilence applies when work is waiting and practically none completes.
func classifySilence(f *features) *assessment {
	if f.silence.sumSeconds() < minWindowSeconds {
		return nil
	}
	failures := f.failures
	// Between two batched acks, deliveries without an ack look like rejections.
	isFailing := (failures.redelivered+failures.rejected)*failures.seconds >= minEventCount && (failures.redelivered > 0 || !f.isUsualAckGap())
	if !isFailing && !f.isCompletionOverdue() {
		return nil
	}
	isRepeated := f.silence.takeLast(failureWindowSeconds).countMatches(hasRedeliveries) >= 2 ||
		f.silence[0].undercountsRedeliveries && f.silence.takeLast(minWindowSeconds).countMatches(hasDeliveries) >= 2
	a := &assessment{state: Stalled, span: f.silence, notes: []message{describeLastCompletion, describeDropping}}
	switch {
	case isFailing && failures.redelivered > failures.rejected && isRepeated:
		a.addCause(Poison, describePoison)
		a.addCause(DownstreamOutage, describeDeliveryLimit)
		if f.areAllConsumersRecent() {
			a.addCause(Flapping, describeCrashingConsumers)
		}
	case isFailing && failures.rejected > failures.redelivered:
		a.addCause(Rejecting, describeRejecting)
		a.notes = append(a.notes, describeRejectionTarget)
	case f.hasNoConsumers() && toFloat(f.Unacked) == 0:
		a.addCause(NoConsumers, describeNoConsumers)
	default:
		return assessHungConsumers(f.silence)
	}
	return a
}

func assessHungConsumers(span series) *assessment {
	return &assessment{state: Stalled, cause: HungConsumers, summary: describeHungConsumers, span: span,
		notes: []message{describeLastCompletion, describeDropping, describeConsumerConnections, describeConsumerTimeout}}
}
