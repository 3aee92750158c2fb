package observe

import "testing"

func TestCountersDecreaseOnlyAtReset(t *testing.T) {
	previous := Counters{Published: 1000, Delivered: 1000, Acked: 1000, Redelivered: 10}
	actual := suppressRevisions(previous, Counters{Published: 1200, Delivered: 990, Acked: 3})
	if expected := (Counters{Published: 1200, Delivered: 1000, Acked: 3}); actual != expected {
		t.Errorf("counters are %+v, expected %+v", actual, expected)
	}
}
