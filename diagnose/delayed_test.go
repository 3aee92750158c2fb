package diagnose

import (
	"slices"
	"testing"
)

func TestDelayedMessagesAreReported(t *testing.T) {
	const expectedEvidence = "The broker is delaying 50 messages until a retry or delivery time."
	idle := simulateQueue(phase{120, 0, 0})
	depthOnly := idle
	depthOnly.DepthOnly = true
	for name, test := range map[string]struct {
		queue         Queue
		expectedState State
	}{
		"idle":       {idle, Parked},
		"depth only": {depthOnly, Parked},
		"no history": {Queue{Name: "q", Ready: new(int64(0)), CurrentRates: &CurrentRates{}}, Parked},
		"busy":       {simulateQueue(phase{120, 100, 200}), Healthy},
		"stalled":    {simulateQueue(phase{120, 100, 200}, phase{60, 100, 0}), Stalled},
	} {
		test.queue.Delayed = new(int64(50))
		verdict := classifyQueue(test.queue)
		if verdict.State != test.expectedState || toFloat(verdict.Delayed) != 50 || !slices.Contains(verdict.Evidence, expectedEvidence) {
			t.Errorf("%s: expected state %s with 50 delayed messages, got %+v", name, test.expectedState, verdict)
		}
	}
}
