package diagnose

import (
	"slices"
	"testing"
	"time"
)

func TestCompareSeverityListsCurrentIncidentsFirst(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	newVerdict := func(name string, state State, cause Cause, initialDepth, deliveryCount int64) *Verdict {
		verdict := &Verdict{Name: name, State: state, Cause: cause, Ready: new(initialDepth + 1), IsIgnored: name == "ignored"}
		samples := []Sample{{At: now.Add(-10 * time.Minute).UnixMilli(), Ready: initialDepth}, {At: now.UnixMilli(), Delivered: deliveryCount}}
		verdict.urgency = rateUrgency(verdict, &Queue{Samples: samples}, now)
		return verdict
	}
	expected := []*Verdict{
		newVerdict("consumers just left", Stalled, NoConsumers, 0, 100),
		newVerdict("just slowed", Slow, ConsumersSlowed, 0, 100),
		newVerdict("hung before the history", Stalled, HungConsumers, 500, 0),
		newVerdict("never consumed", Stalled, NoConsumers, 0, 0),
		newVerdict("unconsumed before the history", Stalled, NoConsumers, 1e6, 0),
		newVerdict("parked", Parked, "", 1e7, 0),
		newVerdict("ignored", Stalled, HungConsumers, 0, 100),
		newVerdict("healthy", Healthy, "", 0, 100),
	}
	actual := slices.Clone(expected)
	slices.Reverse(actual)
	slices.SortFunc(actual, CompareSeverity)
	for i := range expected {
		if actual[i] != expected[i] {
			t.Errorf("index %d has %q, expected %q", i, actual[i].Name, expected[i].Name)
		}
	}
}
