package diagnose

import (
	"math"
	"slices"
)

// outcomeCounts is what happened to the messages of a queue group in one window.
type outcomeCounts struct {
	window series
	// distinct counts the messages that were processed, each once however often it was retried.
	distinct float64
	// failed and expired count the dead letters that consumers caused, and those that a TTL or length limit caused.
	failed, expired float64
	// completed counts the acks of the work queue, and retried the publishes to its retry queues.
	completed, retried float64
	// firstAttempts counts the processed messages that were published to the work queue from outside the group.
	firstAttempts float64
	// target is the dead-letter queue that received most. It is nil if no dead-letter queue is linked.
	target *Queue
}

// computeFailureRatio returns nil if no message was processed.
func (c *outcomeCounts) computeFailureRatio() *float64 {
	return roundMetric((c.failed + c.expired) / (c.distinct + c.expired))
}

// isMostlyFailed reports whether significantly more than half of the distinct messages failed.
func (c *outcomeCounts) isMostlyFailed() bool {
	return c.distinct >= minRateCount && 2*c.failed-c.distinct >= minZScore*math.Sqrt(c.distinct)
}

// isRetryingEverything reports whether each ack is matched by a publish to a retry queue, while both first attempts and retries
// are processed. Scheduled messages do not match: their acks exceed those publishes by the first attempts.
func (c *outcomeCounts) isRetryingEverything() bool {
	return c.firstAttempts >= minRateCount && c.completed >= (1+minorShare)*c.firstAttempts &&
		math.Abs(c.completed-c.retried) <= minorShare*c.firstAttempts
}

// groupFeatures describes a work queue together with its retry and dead-letter queues.
type groupFeatures struct {
	queueGroup
	// outcomes covers the window that decided isFailing.
	outcomes  outcomeCounts
	isFailing bool
	// failureSpan covers the time since the failures began.
	failureSpan series
}

func (f *features) measureGroup() groupFeatures {
	if f.history.takeLast(maxSilenceSeconds).sum(getDelivered)+f.recent.out == 0 || f.peers.resolveRole(f.Queue) != RoleWork {
		return groupFeatures{}
	}
	g := groupFeatures{queueGroup: f.peers.findGroup(f.Queue)}
	if len(g.retries)+len(g.routedTargets)+len(g.publishTargets) == 0 {
		return g
	}
	// A short silence may be the start of a rejection of every message, which has its own rule.
	history := f.history
	if f.silence.sumSeconds() < minWindowSeconds {
		history = history.dropSuffix(f.silence)
	}
	history = fillSkippedCounters(history)
	history = g.selectCommonHistory(history)
	// Longer windows serve low rates, and ratios near one half. A window that shows a clear minority ends the search.
	for seconds := minOutcomeWindowSeconds; seconds < fineHistorySeconds; seconds *= 2 {
		counts := f.countOutcomes(g.queueGroup, history.takeLast(seconds))
		span := f.findFailureSpan(g.queueGroup, history, counts)
		f.discountRepublishedRetries(g.queueGroup, history.dropSuffix(span), &counts)
		g.outcomes, g.failureSpan, g.isFailing = counts, span, counts.isMostlyFailed()
		isClearMinority := counts.distinct >= minRatioSampleCount && counts.distinct-2*counts.failed >= minZScore*math.Sqrt(counts.distinct)
		hasEnded := counts.failed == 0 && seconds >= coarseSampleSeconds
		if g.isFailing || isClearMinority || hasEnded {
			break
		}
	}
	if !g.isFailing && len(g.retries) > 0 {
		g.failureSpan = selectTrailingBlocks(history, failureWindowSeconds, func(block series) bool {
			counts := f.countOutcomes(g.queueGroup, block)
			return counts.isRetryingEverything()
		})
		g.isFailing = g.failureSpan.sumSeconds() >= 2*failureWindowSeconds
	}
	return g
}

// fillSkippedCounters returns a copy of s in which a counter that reads 0 for one interval of steady traffic repeats its previous value.
// A channel's statistics drift against the samples and now and then miss one, which distorts a difference between two counters.
func fillSkippedCounters(s series) series {
	filled := slices.Clone(s)
	listCounters := func(v *interval) [4]*float64 {
		return [...]*float64{&v.published, &v.delivered, &v.acked, &v.completed}
	}
	for i := 2; i < len(s); i++ {
		// The newest interval has no successor that could show that the traffic has ended.
		older, previous, next := listCounters(&s[i-2]), listCounters(&s[i-1]), listCounters(&s[min(i+1, len(s)-1)])
		for field, count := range listCounters(&filled[i]) {
			// A following interval with twice the count has included the skipped messages.
			isResumed := i == len(s)-1 || *next[field] > 0 && *next[field] < (2-minorShare)**previous[field]
			if *count == 0 && min(*older[field], *previous[field]) >= minRateCount && isResumed && s[i].seconds == s[i-1].seconds {
				*count = *previous[field]
			}
		}
	}
	return filled
}

// selectCommonHistory returns the part of history that the samples of every queue in g cover.
func (g *queueGroup) selectCommonHistory(history series) series {
	from, to := int64(0), int64(math.MaxInt64-1)
	for _, q := range slices.Concat(g.retries, g.routedTargets, g.publishTargets) {
		if len(q.Samples) > 1 {
			from, to = max(from, q.Samples[0].At), min(to, q.Samples[len(q.Samples)-1].At)
		}
	}
	return history.sliceByTime(min(from, to), to)
}

// selectTrailingBlocks returns the longest suffix of history whose blocks of blockSeconds all match.
func selectTrailingBlocks(history series, blockSeconds float64, matches func(block series) bool) series {
	start := len(history)
	for start > 0 {
		block := history[:start].takeLast(blockSeconds)
		if !matches(block) {
			break
		}
		start -= len(block)
	}
	return history[start:]
}

// findFailureSpan returns the suffix of history in which messages failed at a rate comparable to that of current.
func (f *features) findFailureSpan(group queueGroup, history series, current outcomeCounts) series {
	if current.failed < minRateCount {
		return nil
	}
	failureRate := current.failed / current.window.sumSeconds()
	return selectTrailingBlocks(history, max(2*sampleSeconds, minRateCount/failureRate), func(block series) bool {
		return f.countOutcomes(group, block).failed >= minorShare*failureRate*block.sumSeconds()
	})
}

// discountRepublishedRetries corrects counts for consumers that publish a retry to the work queue itself, as Celery does.
// No counter separates such a retry from a new message, so the rate from before the failures stands for the distinct messages.
func (f *features) discountRepublishedRetries(group queueGroup, before series, counts *outcomeCounts) {
	if counts.failed < minRateCount || counts.retried > 0 || group.hasRetryRoute || before.sumSeconds() < minOutcomeWindowSeconds {
		return
	}
	earlier := f.countOutcomes(group, before)
	if earlier.failed*counts.distinct > minorShare*counts.failed*earlier.distinct {
		return // the same share failed before, so only the traffic rose
	}
	// Retries raise the publish rate before the first dead letter, so the older half of the history may be the better baseline.
	baseline := min(before.computeRate(getPublished), before[:(len(before)+1)/2].computeRate(getPublished)) * counts.window.sumSeconds()
	if counts.failed <= (1+minorShare)*baseline && counts.distinct >= baseline+(1-minorShare)*counts.failed {
		counts.distinct = max(baseline, counts.failed)
	}
}

// selectPeerWindow returns the intervals of q in the period of window, which must not be empty.
func (f *features) selectPeerWindow(q *Queue, window series) series {
	return f.peers.findSeries(q).sliceByTime(window.startMillis(), window.endMillis())
}

func (f *features) countOutcomes(group queueGroup, window series) outcomeCounts {
	if len(window) == 0 {
		return outcomeCounts{}
	}
	counts := f.countRoutedDeadLetters(group, window)
	routedCount, largestCount := counts.failed, counts.failed
	counts.completed = window.sum(getCompleted)
	for _, target := range group.publishTargets {
		count, isLinked := f.countPublishedDeadLetters(target, window)
		counts.failed += count
		if isLinked && (counts.target == nil || count > largestCount) {
			counts.target, largestCount = target, count
		}
	}
	first, last := window[0], window[len(window)-1]
	counts.firstAttempts = window.sum(getPublished) - (last.depth - last.unacked) + (first.startDepth - first.startUnacked)
	for _, retry := range group.retries {
		retryWindow := f.selectPeerWindow(retry, window)
		counts.retried += retryWindow.sum(getPublished)
		// The consumer of a retry queue publishes each message to the work queue again.
		counts.firstAttempts -= retryWindow.sum(getCompleted)
	}
	counts.distinct = counts.completed + routedCount
	// If more messages fail than were published directly, the others entered through a delay queue as scheduled work, not as retries.
	if counts.failed <= (1+minorShare)*counts.firstAttempts {
		counts.distinct = max(counts.distinct-counts.retried, min(counts.firstAttempts, counts.distinct))
	}
	counts.distinct = max(counts.distinct, counts.failed)
	return counts
}

// countRoutedDeadLetters counts the messages that the broker routed from the queue to its dead-letter queues.
func (f *features) countRoutedDeadLetters(group queueGroup, window series) outcomeCounts {
	counts := outcomeCounts{window: window}
	arrivalCount := 0.0
	for _, target := range group.routedTargets {
		count := f.selectPeerWindow(target, window).countRoutedArrivals()
		// The depth of a queue that drops messages does not show its arrivals.
		hasShortTTL := target.TTLSeconds != nil && *target.TTLSeconds < fineHistorySeconds
		if !group.hasRetryRoute && (len(target.Samples) == 0 || target.MaxLength != nil || target.MaxBytes != nil || hasShortTTL) {
			count = math.Inf(1)
		}
		if counts.target == nil || count > arrivalCount {
			counts.target, arrivalCount = target, count
		}
	}
	rates := window.summarizeRates()
	counts.failed = min(rates.rejected*rates.seconds, arrivalCount)
	if f.isBounded() {
		counts.expired = min(rates.dropped*rates.seconds, arrivalCount-counts.failed)
	}
	return counts
}

// countRoutedArrivals returns an upper bound of the arrivals that the publish counter omits. The depth may be read up to one sample late.
func (s series) countRoutedArrivals() float64 {
	growth := s.sum(func(v *interval) float64 { return v.depth - v.startDepth })
	laterGrowth := s.sum(func(v *interval) float64 { return v.nextDepth - v.depth })
	return max(0, max(growth, laterGrowth)+s.sum(getCompleted)-s.sum(getPublished))
}

// countPublishedDeadLetters returns how many of the publishes to target came from the queue's consumers, each of which also acks.
// isLinked is false if nothing shows that they use target.
func (f *features) countPublishedDeadLetters(target *Queue, window series) (count float64, isLinked bool) {
	targetWindow := f.selectPeerWindow(target, window)
	published, completed := targetWindow.sum(getPublished), window.sum(getCompleted)
	sources := f.peers.listOwners(target)
	isOwner := slices.Contains(sources, f.Queue)
	if f.Moving || published == 0 || published > (1+minorShare)*completed+minEventCount || !isOwner && len(sources) > 0 {
		return 0, isOwner
	}
	if !isOwner && math.Abs(published-completed) > counterJitter*completed {
		return 0, false
	}
	if haveEqualFluctuations(window, targetWindow) {
		return min(published, completed), true
	}
	if !isOwner {
		sources = f.peers.listWorkQueues(f.Vhost)
	}
	// Only the publishes that the completions of the other sources cannot account for are certain.
	for _, source := range sources {
		if source.CurrentRates != nil {
			published -= toRate(source.CurrentRates.Out) * window.sumSeconds()
		} else if source != f.Queue {
			published -= f.selectPeerWindow(source, window).sum(getCompleted)
		}
	}
	return max(0, min(published, completed)), isOwner || published > 0
}

// haveEqualFluctuations reports whether the completions of work vary, and the publishes of target follow them in every interval.
func haveEqualFluctuations(work, target series) bool {
	if len(work) != len(target) {
		return false
	}
	meanRate := work.computeRate(getCompleted)
	var variation, difference float64
	for i := range work {
		variation += math.Abs(work[i].completed - meanRate*work[i].seconds)
		difference += math.Abs(work[i].completed - target[i].published)
	}
	return variation >= minRateCount && difference <= counterJitter*variation
}

func toRate(rate *float64) float64 {
	if rate == nil {
		return 0
	}
	return *rate
}
