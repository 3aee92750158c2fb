package diagnose

import (
	"math"
	"time"
)

// The values of Verdict.Harm.
const (
	harmLengthLimit = "cap"
	harmTTL         = "ttl"
	harmDiskAlarm   = "disk-alarm"
	harmMemoryAlarm = "memory-alarm"
)

// roundMetric rounds to two decimals. It returns nil for NaN and infinity.
func roundMetric(x float64) *float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return nil
	}
	return new(math.Round(x*100) / 100)
}

// computeMetrics sets the numeric fields of v.
func computeMetrics(v *Verdict, f *features, rates rateSummary) {
	if f.Ready == nil || f.ageSeconds > staleSeconds || f.Down != "" {
		return
	}
	depth := f.getDepth()
	v.addEvidence(describeAge(f))
	// A history of zeros has rates of zero. An absent history has no rates.
	if f.CurrentRates != nil {
		v.InRate, v.OutRate = f.CurrentRates.In, f.CurrentRates.Out
	} else if !f.DepthOnly && (len(f.history) > 0 || len(f.Samples) > 1 && depth == 0) {
		v.InRate, v.OutRate = roundMetric(rates.in), roundMetric(rates.out)
	}
	if depth == 0 {
		if v.State != Unknown {
			v.WaitSeconds, v.DrainSeconds = new(0.0), new(0.0)
		}
		return
	}
	// The depth of a stream includes the messages that were read, so it gives no wait or drain time.
	if v.Cause == StreamLag {
		return
	}
	if v.State != Stalled && v.OutRate != nil {
		v.WaitSeconds = roundMetric(depth / rates.out)
	}
	if v.State == Healthy {
		v.DrainSeconds = new(0.0)
	} else if v.State != Stalled && rates.net < 0 && (v.OutRate != nil && rates.out > 0 || f.DepthOnly && v.State != Unknown) {
		v.DrainSeconds = roundMetric(f.computeDrainSeconds(rates.net))
	}
	v.OldestSeconds, v.OldestEstimated = estimateOldestAge(f)
	if v.State.IsIncident() && v.InRate != nil {
		computeRequiredCapacity(v, f, rates)
	}
	if v.State.IsIncident() || v.Cause == DeadLetters || v.State == Draining {
		estimateTimeToLimit(v, f, rates)
	}
}

func computeRequiredCapacity(v *Verdict, f *features, rates rateSummary) {
	requiredRate := rates.in + f.getDepth()/f.limits.DrainWithin.Seconds()
	v.RateNeeded = roundMetric(requiredRate)
	if count := toFloat(f.Consumers); v.State != Stalled && v.Cause != SomeConsumersHung && count > 0 && rates.out > 0 && !f.SingleActive {
		v.ConsumersNeeded = new(int64(math.Ceil(requiredRate / (rates.out / count))))
		v.addEvidence(describeRequiredCapacity(f, requiredRate, *v.ConsumersNeeded))
	}
}

// estimateOldestAge uses the timestamp of the head message. Without one, it counts back through the arrivals in FIFO order.
func estimateOldestAge(f *features) (seconds *float64, isEstimate bool) {
	const minPlausibleYear = 1991 // an earlier timestamp has the wrong unit
	if f.HeadTime != nil && f.HeadTime.Year() >= minPlausibleYear && f.HeadTime.Before(f.snapshot.At.Add(time.Minute)) {
		return roundMetric(max(0, f.snapshot.At.Sub(*f.HeadTime).Seconds())), false
	}
	if len(f.history) == 0 {
		return nil, false
	}
	age := max(0, f.snapshot.At.Sub(time.UnixMilli(f.history.endMillis())).Seconds())
	remaining := f.getDepth() - f.recent.in*age
	if remaining <= 0 {
		return roundMetric(f.getDepth() / f.recent.in), true
	}
	covered, remaining := f.history.countBackArrivals(remaining)
	age += covered
	// Before the start of the history, the earliest known arrival rate is assumed.
	if remaining > counterJitter/2*f.getDepth() && len(f.history) >= len(f.Samples)-1 {
		age += remaining / f.history[:min(len(f.history), coarseSampleSeconds/sampleSeconds)].computeRate(getArrived)
	}
	seconds = roundMetric(age)
	return seconds, seconds != nil
}

// estimateTimeToLimit finds which is reached first: the length limit, the TTL or a resource alarm.
func estimateTimeToLimit(v *Verdict, f *features, rates rateSummary) {
	earliest, harm := math.Inf(1), ""
	addCandidate := func(name string, seconds float64) {
		if seconds < earliest {
			earliest, harm = max(0, seconds), name
		}
	}
	if remaining, _ := f.computeRemainingCapacity(); f.isDropping && f.isAtLengthLimit() {
		addCandidate(harmLengthLimit, 0)
	} else if rates.net > 0 {
		addCandidate(harmLengthLimit, remaining/rates.net)
	}
	// The age of the head grows by the fraction of arrivals that is not completed.
	if agingRate := 1 - rates.out/max(rates.in, math.SmallestNonzeroFloat64); f.TTLSeconds != nil && f.isDropping && !f.isAtLengthLimit() {
		addCandidate(harmTTL, 0)
	} else if f.TTLSeconds != nil && v.OldestSeconds != nil && agingRate > 0 {
		addCandidate(harmTTL, (*f.TTLSeconds-*v.OldestSeconds)/agingRate)
	}
	if rates.net > 0 && f.snapshot.DiskHeadroomBytes != nil && f.MessageSize > 0 {
		addCandidate(harmDiskAlarm, toFloat(f.snapshot.DiskHeadroomBytes)/(rates.net*(f.MessageSize+messageOverheadBytes)))
	}
	if rates.net > 0 && f.snapshot.MemoryRoom != nil && f.MessageMemory > 0 {
		addCandidate(harmMemoryAlarm, toFloat(f.snapshot.MemoryRoom)/(rates.net*f.MessageMemory))
	}
	if harm != "" {
		v.Harm, v.HarmSeconds = &harm, roundMetric(earliest)
		v.addEvidence(describeHarm(harm, earliest))
	}
}

// computeCongestion lowers a level only at half the threshold that raised it, so that publishers do not oscillate.
func computeCongestion(v *Verdict, f *features, rates rateSummary, previous Congestion) Congestion {
	switch {
	case v.State == Unknown:
		return ""
	case v.State == Stalled || v.Cause == Overflowing || v.Harm != nil && *v.HarmSeconds == 0 && v.State.IsIncident():
		return Reject
	case v.State == Parked:
		return OK
	case v.Cause == StreamLag:
		return Warn
	}
	waitSeconds, factor := f.getDepth()/rates.out, 1.0
	if v.State == Healthy {
		waitSeconds = toFloat(f.Ready) / rates.out
	}
	if previous == Reject {
		factor = 0.5
	}
	drainsInTime := v.DrainSeconds != nil && *v.DrainSeconds <= factor*f.limits.DrainWithin.Seconds()
	switch {
	case waitSeconds > factor*f.limits.MaxWait.Seconds() && !drainsInTime:
		return Reject
	case v.State != Healthy, (previous == Warn || previous == Reject) && waitSeconds > backlogWaitSeconds/2 && rates.out > 0:
		return Warn
	}
	return OK
}
