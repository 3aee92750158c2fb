package diagnose

// The rules in this file apply when statistics are missing, old or partial.

func classifyStale(f *features) *assessment {
	if f.ageSeconds <= staleSeconds {
		return nil
	}
	return &assessment{state: Unknown, summary: describeStale}
}

func classifyUnmeasured(f *features) *assessment {
	if f.Ready != nil {
		return nil
	}
	return &assessment{state: Unknown, summary: describeUnmeasured, isTooNew: len(f.history) == 0}
}

// classifyByCurrentRates assesses a queue whose history was not fetched, because the queue list shows no sign of a backlog.
func classifyByCurrentRates(f *features) *assessment {
	switch {
	case f.CurrentRates == nil:
		return nil
	case f.getDepth() == 0:
		return classifyEmpty(f)
	}
	return &assessment{state: Healthy, summary: describeKeepingUp}
}

// classifyByDepthOnly assesses a queue for which the broker counts neither arrivals nor completions.
func classifyByDepthOnly(f *features) *assessment {
	if !f.DepthOnly {
		return nil
	}
	window, depth := f.history.takeLast(minWindowSeconds), f.getDepth()
	net := window.summarizeRates().net
	wasEmpty := f.history.takeLast(backlogWaitSeconds).countMatches(func(v *interval) bool { return v.depth == 0 }) > 0
	hasDecreased := window.countMatches(func(v *interval) bool { return v.depth == 0 || v.depth < v.startDepth }) > 0
	isConstant := window.countMatches(func(v *interval) bool { return v.startDepth == depth && v.depth == depth }) == len(window)
	switch {
	case depth == 0:
		return classifyEmpty(f)
	case depth <= smallDepth && wasEmpty:
		return &assessment{state: Healthy, summary: describeKeepingUp}
	case window.sumSeconds() < minWindowSeconds:
		return &assessment{state: Unknown, summary: describeShortDepthHistory}
	case toFloat(f.Ready) < minEventCount && window.findMax(getDepth) < unboundedPrefetch && hasDecreased:
		return &assessment{state: Healthy, summary: describeKeepingUp}
	case net < 0 && depth/-net <= f.limits.DrainWithin.Seconds():
		return &assessment{state: Draining, summary: describeDepthTrend, rates: &rateSummary{net: net}}
	case net < 0:
		return &assessment{state: Slow, cause: TooFewConsumers, summary: describeDepthTrend, rates: &rateSummary{net: net}}
	case toFloat(f.Ready) > 0 && isConstant:
		return assessHungConsumers(nil)
	}
	return &assessment{state: Unknown, summary: describeMissingCounters, notes: []message{describeDepthTrend}}
}

// classifyUnusableStatistics applies when the samples do not account for the messages in the queue.
func classifyUnusableStatistics(f *features) *assessment {
	depth := f.getDepth()
	// Until the first completion, a short history cannot distinguish a long job from a hang.
	isUndecided := toFloat(f.Ready) > 0 && f.history.sumSeconds() < minWindowSeconds && f.history.sum(getCompleted) == 0
	if len(f.Samples) == 0 || len(f.history) == 0 && depth > 0 || isUndecided {
		return assessTooNew()
	}
	frozen := f.history.takeLastWhile(func(v *interval) bool { return v.published+v.completed+v.delivered == 0 && v.depth == v.startDepth })
	if frozen.sumSeconds() < minWindowSeconds || f.TTLSeconds != nil || depth == 0 {
		return nil
	}
	if sampled := frozen[0].depth; sampled-depth < max(minEventCount, counterJitter*counterJitter*sampled) {
		return nil
	}
	return &assessment{state: Unknown, summary: describeFrozenStatistics}
}

func assessTooNew() *assessment {
	return &assessment{state: Unknown, summary: describeTooNew, isTooNew: true}
}

// classifyUnsampledJump applies when more than a minute of work arrived after the last sample.
func classifyUnsampledJump(f *features) *assessment {
	count := f.getDepth() - f.backlog.settledDepth
	if count <= smallDepth || count <= f.limits.MaxWait.Seconds()*f.history.findMax(getCompletionRate) {
		return nil
	}
	return &assessment{state: Unknown, summary: describeUnsampledJump}
}
