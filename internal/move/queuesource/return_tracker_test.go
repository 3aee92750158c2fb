package queuesource

import (
	"testing"
	"time"
)

func TestReturnTrackerConfirmsOnlyLastingSolitaryReturns(t *testing.T) {
	type recordedReturn struct {
		offset     time.Duration
		isSolitary bool
	}
	for name, test := range map[string]struct {
		returns  []recordedReturn
		expected bool
	}{
		"hot loop":          {[]recordedReturn{{0, true}, {time.Second / 2, true}, {time.Second, true}}, true},
		"slow loop":         {[]recordedReturn{{0, true}, {5 * time.Second, true}}, true},
		"transient failure": {[]recordedReturn{{0, true}, {50 * time.Millisecond, true}, {100 * time.Millisecond, true}}, false},
		"two failures":      {[]recordedReturn{{0, true}, {time.Second, true}}, false},
		"with neighbors":    {[]recordedReturn{{0, false}, {time.Second, false}, {9 * time.Second, true}}, false},
	} {
		var tracker returnTracker
		for _, r := range test.returns {
			tracker.recordReturn("a", r.isSolitary, time.Time{}.Add(r.offset))
		}
		if actual := tracker.isConfirmed("a"); actual != test.expected {
			t.Errorf("%s: confirmed is %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestReturnTrackerDiscardsReturnsOfIdenticalMessages(t *testing.T) {
	var tracker returnTracker
	for second := range 10 {
		tracker.recordReturn("a", true, time.Unix(int64(second), 0))
		tracker.recordSeen("a", false)
		if tracker.isConfirmed("a") {
			t.Fatalf("confirmed after %d cycles", second+1)
		}
		tracker.endCycle()
	}
}

func TestReturnTrackerMeasuresProgressBetweenCycles(t *testing.T) {
	tracker := returnTracker{takenCount: outageAllowance}
	runCycle := func(fingerprints ...string) (isStalled bool) {
		for _, fingerprint := range fingerprints {
			tracker.recordSeen(fingerprint, true)
		}
		return tracker.endCycle()
	}
	runCycle("a", "b")
	if isStalled := runCycle("a", "b", "c"); !isStalled || !tracker.isOutageLikely() {
		t.Errorf("with no message finished: stalled is %v, outage is %v", isStalled, tracker.isOutageLikely())
	}
	if isStalled := runCycle("c"); isStalled || tracker.isOutageLikely() {
		t.Errorf("with two messages finished: stalled is %v, outage is %v", isStalled, tracker.isOutageLikely())
	}
}
