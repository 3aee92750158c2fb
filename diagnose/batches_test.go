package diagnose

import (
	"math/rand/v2"
	"testing"
)

// The broker reads a counter at a varying time within each interval.
func TestScheduledJobIsPeriodicDespiteSampleJitter(t *testing.T) {
	const baseRate, peakRate, capacity = 10, 80, 20
	const firstPeakSecond, periodSeconds, peakSeconds, trialCount = 15, 30, 17, 200
	random := rand.New(rand.NewPCG(1, 1))
	missCount := 0
	for trial := range trialCount {
		endSecond := firstPeakSecond + (3+trial%2)*periodSeconds + peakSeconds - 5
		var phases []phase
		for second, sampleSecond := 0, 5+trial%5; sampleSecond < endSecond; sampleSecond += 5 {
			count := 0.0
			for readSecond := sampleSecond - random.IntN(3); second < readSecond; second++ {
				if second >= firstPeakSecond && (second-firstPeakSecond)%periodSeconds < peakSeconds {
					count += peakRate
				} else {
					count += baseRate
				}
			}
			phases = append(phases, phase{5, count / 5, capacity})
		}
		if v := classifyQueue(simulateQueue(phases...)); v.Cause != Periodic {
			missCount++
			t.Logf("trial %d: %s %s: %v", trial, v.State, v.Cause, phases)
		}
	}
	if missCount > trialCount/50 {
		t.Errorf("%d of %d trials are not periodic, expected at most 2%%", missCount, trialCount)
	}
}
