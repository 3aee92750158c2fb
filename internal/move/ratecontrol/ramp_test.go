package ratecontrol

import (
	"math"
	"testing"
)

func TestRampRaisesItsLimitInStages(t *testing.T) {
	r := ramp{rate: initialAdaptiveRate}
	for _, step := range []struct {
		index                             int
		backlog, completedCount, expected int64
	}{{0, 0, 0, canaryCount}, {6, 15, 0, canaryCount}, {7, 0, 0, maxUnverifiedCount}, {8, 0, 10, math.MaxInt64}} {
		load := destinationLoad{hasConsumers: true, backlog: step.backlog, completedCount: step.completedCount}
		if actual, _, err := r.updateRate(timeOfReview(step.index), load, canaryCount); actual != step.expected || err != nil {
			t.Errorf("review %d: limit %d and error %v, expected %d", step.index, actual, err, step.expected)
		}
	}
}

func TestRampAdjustsItsRateToTheBacklog(t *testing.T) {
	for expected, load := range map[float64]destinationLoad{2000: {}, 600: {backlog: 500}, 400: {hasUnboundedPrefetch: true, completionRate: 100}} {
		r := ramp{rate: 1000, adjustedAt: startTime}
		r.adjustRate(timeOfReview(2), load, 400)
		if r.rate != expected {
			t.Errorf("%+v: rate %v, expected %v", load, r.rate, expected)
		}
	}
}

func TestRampFailsIfTheBacklogDoesNotDecrease(t *testing.T) {
	r, load := ramp{rate: initialAdaptiveRate}, destinationLoad{backlog: 500, slowestQueue: "work"}
	if reason, err := r.checkBacklog(startTime, load); reason == "" || err != nil {
		t.Errorf("reason %q and error %v, expected a pause", reason, err)
	}
	if _, err := r.checkBacklog(startTime.Add(noProgressTimeout+reviewInterval), load); err == nil {
		t.Error("no error after noProgressTimeout")
	}
}
