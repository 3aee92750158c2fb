package diagnose

import "math"

// batchCycle describes arrivals that come in regular batches.
type batchCycle struct {
	meanRate      float64 // over whole cycles
	pauseRate     float64 // between batches
	periodSeconds float64
	// lastBatch is the most recent batch.
	lastBatch series
	// isInPeak is set while a batch of a scheduled job is arriving.
	isInPeak bool
}

// findBatchCycle returns nil if arrivals are even or irregular, or if the batches have ended.
func (f *features) findBatchCycle() *batchCycle {
	for _, seconds := range [...]float64{2 * coarseSampleSeconds, fineHistorySeconds, math.Inf(1)} {
		if cycle := f.history.takeLast(seconds).measureBatchCycle(); cycle != nil {
			return cycle
		}
	}
	return nil
}

// measureBatchCycle measures whole cycles, from the newest back to the first whose period or volume differs.
func (s series) measureBatchCycle() *batchCycle {
	// If batches are long, the mean is close to their rate, and sample jitter would split a batch.
	threshold := min(s.computeRate(getArrived), minorShare*s.findMax(func(v *interval) float64 { return v.arrived / v.seconds }))
	batches := s.findRuns(func(v *interval) bool { return v.arrived > threshold*v.seconds })
	var total, pauses tally
	var cycleCount, maxBatchSeconds, maxPauseSeconds float64
	for i := len(batches) - 1; i > 0; i-- {
		batch, next := batches[i-1], batches[i]
		cycle, pause := s.sliceByTime(batch.startMillis(), next.startMillis()), s.sliceByTime(batch.endMillis(), next.startMillis())
		if len(pause) == 0 || batch.sum(getArrived) < minRateCount || batch.computeRate(getArrived) < dominantRatio*pause.computeRate(getArrived) {
			break
		}
		if cycleCount > 0 {
			periodError := math.Abs(cycle.sumSeconds() - total.seconds/cycleCount)
			rateRatio := cycle.computeRate(getArrived) / total.computeRate()
			if periodError > max(batch[0].seconds+sampleSeconds+1, counterJitter*cycle.sumSeconds()) || max(rateRatio, 1/rateRatio) > surgeRatio {
				break
			}
		}
		cycleCount++
		total = tally{total.count + cycle.sum(getArrived), total.seconds + cycle.sumSeconds()}
		pauses = tally{pauses.count + pause.sum(getArrived), pauses.seconds + pause.sumSeconds()}
		maxBatchSeconds, maxPauseSeconds = max(maxBatchSeconds, batch.sumSeconds()), max(maxPauseSeconds, pause.sumSeconds())
	}
	// Irregular bursts can form two equal cycles by chance.
	if cycleCount < max(2, min(minEventCount+1, float64(len(batches)-2))) {
		return nil
	}
	last := batches[len(batches)-1]
	pauseSeconds := s.sliceByTime(last.endMillis(), s.endMillis()).sumSeconds()
	if last.sumSeconds() > precedentFactor*maxBatchSeconds+sampleSeconds || pauseSeconds > maxPauseSeconds+sampleSeconds {
		return nil
	}
	period := total.seconds / cycleCount
	return &batchCycle{meanRate: total.computeRate(), pauseRate: pauses.computeRate(), periodSeconds: period, lastBatch: last,
		isInPeak: period >= minPeriodSeconds && pauseSeconds <= sampleSeconds}
}
