package diagnose

import (
	"math"
	"slices"
)

// computeDispersion estimates the variance-to-mean ratio of a count, at the time scale at which it is highest.
// Poisson traffic has 1, and bursty traffic far more.
func (s series) computeDispersion(get selector) float64 {
	dispersion := minDispersion
	for _, seconds := range [...]float64{sampleSeconds, minWindowSeconds, coarseSampleSeconds, driftSeconds} {
		dispersion = max(dispersion, s.computeDispersionAt(get, seconds))
	}
	return dispersion
}

// computeDispersionAt compares adjacent blocks, so a slow trend adds nothing. It omits the two largest differences,
// which a single change of level causes. It returns 0 if there are too few blocks.
func (s series) computeDispersionAt(get selector, blockSeconds float64) float64 {
	const omittedCount = 2
	blocks := s.splitBlocks(blockSeconds)
	deviances := make([]float64, 0, len(blocks))
	var previous tally
	for _, block := range blocks {
		current := tally{block.sum(get), block.sumSeconds()}
		if previous.seconds > 0 && previous.count+current.count > 0 {
			deviances = append(deviances, computeDeviance(previous, current))
		}
		previous = current
	}
	if len(deviances) < omittedCount+minEventCount {
		return 0
	}
	slices.Sort(deviances)
	total := 0.0
	for _, deviance := range deviances[:len(deviances)-omittedCount] {
		total += deviance
	}
	return total / float64(len(deviances)-omittedCount)
}

// tally is a number of events in a duration.
type tally struct{ count, seconds float64 }

func (t tally) computeRate() float64 { return t.count / t.seconds }

// computeDeviance returns the likelihood-ratio statistic for two Poisson rates against one.
// If the rates are equal, its mean is the dispersion.
func computeDeviance(a, b tally) (deviance float64) {
	pooledRate := (a.count + b.count) / (a.seconds + b.seconds)
	for _, t := range [...]tally{a, b} {
		if t.count > 0 {
			deviance += 2 * t.count * math.Log(t.computeRate()/pooledRate)
		}
	}
	return deviance
}

// direction selects the changes that findChangePoint considers.
type direction int

const (
	eitherDirection direction = iota
	upward
	downward
)

// changePoint is the most likely lasting change in the rate of a count.
type changePoint struct {
	before, after series
	deviance      float64
}

// findChangePoint returns the split with the highest deviance that leaves at least minSeconds after it.
// The deviance is 0 if there is no such split.
func (s series) findChangePoint(get selector, d direction, minSeconds float64) changePoint {
	var best changePoint
	var head tally
	total := tally{s.sum(get), s.sumSeconds()}
	for i := 1; i < len(s); i++ {
		head = tally{head.count + get(&s[i-1]), head.seconds + s[i-1].seconds}
		tail := tally{total.count - head.count, total.seconds - head.seconds}
		if tail.seconds < minSeconds-1 {
			break
		}
		if isRise := tail.computeRate() > head.computeRate(); d == upward && !isRise || d == downward && isRise {
			continue
		}
		if deviance := computeDeviance(head, tail); deviance > best.deviance {
			best = changePoint{s[:i], s[i:], deviance}
		}
	}
	return best
}

// variability is how much a count varies in normal operation.
type variability struct {
	dispersion float64
	// drift is the relative standard deviation of the rate over several minutes, around its linear trend.
	drift float64
}

// computeDrift returns variability.drift, less the part that Poisson noise explains.
func (s series) computeDrift(get selector) float64 {
	blocks := s.splitBlocks(driftSeconds)
	count := float64(len(blocks))
	if count <= minEventCount || s.sum(get) == 0 {
		return 0
	}
	mean := s.computeRate(get)
	var sumXX, sumXY, sumYY float64
	for i, block := range blocks {
		x, y := float64(i)-(count-1)/2, block.computeRate(get)/mean-1
		sumXX, sumXY, sumYY = sumXX+x*x, sumXY+x*y, sumYY+y*y
	}
	return math.Sqrt(max(0, (sumYY-sumXY*sumXY/sumXX)/(count-2)-1/(mean*driftSeconds)))
}

// findLastRegime returns the longest suffix in which the rate of a count has no change beyond its own and the normal variability.
func (s series) findLastRegime(get selector, normal variability, minSeconds float64) series {
	minRatio := min(surgeRatio, 1+minEventCount*normal.drift)
	for {
		change := s.findChangePoint(get, eitherDirection, minSeconds)
		if change.deviance < minChangeDeviance*max(normal.dispersion, s.computeDispersion(get)) || change.hasPrecedent(get) {
			return s
		}
		if ratio := change.after.computeRate(get) / change.before.computeRate(get); max(ratio, 1/ratio) < minRatio {
			return s
		}
		s = change.after
	}
}

// hasPrecedent reports whether the rate has already deviated as far and for as long, and has then returned.
func (c changePoint) hasPrecedent(get selector) bool {
	oldRate, newRate := c.before.computeRate(get), c.after.computeRate(get)
	isNearNewRate := func(v *interval) bool {
		rate := get(v) / v.seconds
		return math.Abs(rate-newRate) < math.Abs(rate-oldRate)
	}
	return slices.ContainsFunc(c.before.findRuns(isNearNewRate), func(run series) bool {
		isInterior := run[0].end != c.before[0].end && run.endMillis() != c.before.endMillis()
		return isInterior && len(run) > 1 && precedentFactor*run.sumSeconds() > c.after.sumSeconds()
	})
}

// computeQuantile sorts values and returns the one at the given fraction, or 0 if there is none.
func computeQuantile(values []float64, fraction float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(fraction*float64(len(values)-1)+0.5)]
}
