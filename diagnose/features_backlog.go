package diagnose

import (
	"math"
	"slices"
)

// backlogFeatures compares the current episode of high depth with the time before it.
type backlogFeatures struct {
	// settledDepth is the live depth, less a jump that the samples do not show yet.
	settledDepth float64
	// restingDepth is the depth while consumers keep up: the messages in flight.
	restingDepth float64
	// waitingCount is the number of messages that no handler is processing. The fields below are set only if it is at least minEventCount.
	waitingCount float64

	// episode is the trailing run of high depth, and busy its part in which work was waiting throughout.
	episode, busy series
	baseline      baseline
	// rates holds the arrivals and completions since each last changed. rates.out is the capacity, because work was waiting.
	rates rateSummary
	// oldestWaitSeconds is the age of the oldest waiting message, in FIFO order.
	oldestWaitSeconds float64
	// maxCapacity is the upper confidence bound of rates.out.
	maxCapacity float64
	// cycle is set if messages arrive in regular batches.
	cycle *batchCycle
	// rise and fall are set if arrivals rose, or capacity fell, significantly.
	rise, fall *rateChange
	// previousState is the state of the last verdict, or "" if that was Healthy or there is none.
	previousState State
}

// baseline describes the queue before the episode.
type baseline struct {
	history series
	// isBursty is set if arrivals vary much more than Poisson arrivals do.
	isBursty    bool
	variability // of arrivals
	// capacity is a lower bound that Little's law gives for the current consumers, or 0 if the job length is unknown.
	// It is exact at a prefetch of 1.
	capacity float64
	// peakThroughput is a completion rate that consumers sustained several times.
	peakThroughput float64
	// clearedDepth is the highest depth that cleared without a wait above Limits.MaxWait.
	clearedDepth float64
}

// rateChange is a lasting change from oldRate. span covers the time since the change.
type rateChange struct {
	oldRate float64
	span    series
	// isCertain is set on a fall in capacity that variation in job size cannot explain.
	isCertain bool
}

func (f *features) measureBacklog(previous trackedState) backlogFeatures {
	last := &f.history[len(f.history)-1]
	growthRate := max(0, f.recent.net, (last.arrived-last.completed)/last.seconds)
	b := backlogFeatures{settledDepth: min(f.getDepth(), last.depth+sampleLagSeconds*growthRate+2), previousState: previous.getState()}
	if b.settledDepth < minEventCount && !f.isDropping {
		return b
	}
	b.restingDepth = f.measureRestingDepth()
	// Each consumer processes at least one message, and the number in flight varies by chance.
	inFlightCount := max(toFloat(f.Consumers), b.restingDepth+minEventCount*math.Sqrt(b.restingDepth))
	b.waitingCount = max(0, min(b.settledDepth-b.restingDepth, toFloat(f.Ready)+max(0, toFloat(f.Unacked)-inFlightCount)))
	if b.waitingCount < minEventCount && !f.isDropping {
		return b
	}
	floor := b.restingDepth + min(counterJitter*b.waitingCount, sampleSeconds*f.recent.out)
	b.episode = f.history.takeLastWhile(func(v *interval) bool { return v.nextDepth > floor && v.depth >= min(floor, b.restingDepth+1) })
	b.busy = b.episode.takeLastWhile(func(v *interval) bool { return min(v.startDepth, v.depth) > floor })
	if minimum := f.history.takeLast(f.computeAckCycleSeconds()); len(b.episode) < len(minimum) {
		b.episode = minimum
	}
	b.baseline = f.measureBaseline(f.history.dropSuffix(b.episode), b.restingDepth)
	b.cycle = f.findBatchCycle()
	b.oldestWaitSeconds, _ = b.episode.countBackArrivals(b.waitingCount)
	b.rates.out, b.maxCapacity = f.measureCapacity(&b)
	b.rates.in, b.rise = f.measureArrivals(&b)
	b.rates.net = b.rates.in - b.forecastCapacity() - f.recent.rejected
	if f.isDropping {
		b.rates.net = f.recent.net
	}
	b.fall = f.findCapacityFall(&b)
	// A change that is older than the history has not become normal.
	if b.rise == nil && previous.arrivalBaseline != nil && b.rates.in >= surgeRatio**previous.arrivalBaseline {
		b.rise = &rateChange{oldRate: *previous.arrivalBaseline, span: b.episode}
	}
	if b.fall == nil && previous.capacityBaseline != nil && b.rates.out <= (1-counterJitter)**previous.capacityBaseline {
		b.fall = &rateChange{oldRate: *previous.capacityBaseline, span: b.episode}
	}
	return b
}

// computeDrainSeconds returns the time until the depth is back at its resting level, at a net rate below 0.
func (f *features) computeDrainSeconds(net float64) float64 {
	return max(0, f.getDepth()-f.backlog.restingDepth) / -net
}

// isNoisy reports whether the queue's rates vary so much that minutes of samples can mislead.
func (f *features) isNoisy() bool {
	b := &f.backlog
	return b.baseline.isBursty || b.baseline.drift > counterJitter/2 || b.cycle != nil ||
		len(b.episode) > 0 && b.busy.takeLast(fineHistorySeconds).computeDispersion(getCompleted) > burstyVariation*burstyVariation*minWindowSeconds*b.rates.out
}

// measureRestingDepth returns the typical depth in the intervals with completions, no ready messages and a constant depth.
func (f *features) measureRestingDepth() float64 {
	// A backlog that consumers hold unacked can shrink so slowly that each block looks constant.
	history, peakDepth := f.history, f.history.findMax(getDepth)
	decline := history.takeLastWhile(func(v *interval) bool { return v.depth < peakDepth })
	if rates := decline.summarizeRates(); rates.seconds >= minWindowSeconds && rates.net < -counterJitter/2*rates.in {
		history = history.dropSuffix(history.takeLast(rates.seconds + minWindowSeconds))
	}
	var depths []float64
	for _, block := range history.splitBlocks(min(failureWindowSeconds, f.history.sumSeconds()/minEventCount)) {
		completed, growth := block.sum(getCompleted), block[len(block)-1].depth-block[0].startDepth
		if completed == 0 || math.Abs(growth) > 2+counterJitter/2*completed {
			continue
		}
		for _, v := range block {
			if v.depth-v.unacked <= 1+2*counterJitter*completed/float64(len(block)) {
				depths = append(depths, slices.Repeat([]float64{v.depth}, int(min(v.seconds, coarseSampleSeconds)/sampleSeconds+0.5))...) // weighted by time
			}
		}
	}
	// A low quantile, because a backlog that consumers hold unacked can also be constant for a time.
	const quantile = 0.25
	depth := computeQuantile(depths, quantile)
	if f.hasUnboundedPrefetch() && depth > max(maxHandlerSeconds*f.recent.out, largePrefetch) {
		return 0
	}
	return depth
}

func (f *features) measureBaseline(before series, restingDepth float64) baseline {
	b := baseline{history: before, variability: variability{before.computeDispersion(getArrived), before.computeDrift(getArrived)}}
	if before.sumSeconds() >= fineHistorySeconds && before.sum(getUnacked) >= minRateCount*minRateCount && !f.SingleActive {
		b.capacity = toFloat(f.Consumers) * before.sum(getCompleted) / before.sum(func(v *interval) float64 { return v.unacked * v.seconds })
	}
	if count := before.computeRate(getArrived) * coarseSampleSeconds; count > 0 {
		dispersion := max(before.computeDispersionAt(getArrived, sampleSeconds), before.computeDispersionAt(getArrived, coarseSampleSeconds))
		b.isBursty = (dispersion-1)/count > burstyVariation*burstyVariation
	}
	b.peakThroughput = before.computePeakThroughput()
	limit := restingDepth + f.limits.MaxWait.Seconds()*before.findMax(getCompletionRate)
	for _, run := range before.findRuns(func(v *interval) bool { return v.depth > restingDepth }) {
		if peak := run.findMax(getDepth); peak <= limit && run[len(run)-1].nextDepth <= peak/2 {
			b.clearedDepth = max(b.clearedDepth, peak)
		}
	}
	// A batch can arrive and clear between two samples. It then shows only in the counters.
	meanRate := before.computeRate(getArrived)
	for _, v := range before {
		if excess := v.arrived - meanRate*v.seconds; b.isBursty && excess <= limit && v.nextDepth <= restingDepth+excess/2 {
			b.clearedDepth = max(b.clearedDepth, excess)
		}
	}
	return b
}
