package scorecard

import (
	"slices"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/testutil/simulator"
)

func TestQueueIsGrowingFiresAfterTenMinutesOfGrowth(t *testing.T) {
	for name, test := range map[string]struct {
		countMessages func(second int) int
		// expectedSecond is negative if the alert never fires.
		expectedSecond int
	}{
		"steady growth":    {func(second int) int { return 10 * max(0, second-1500) }, 1515 + pendingPeriod},
		"constant backlog": {func(int) int { return 5000 }, -scrapeInterval},
		"one-minute burst": {func(second int) int { return max(0, 3000-100*max(second-1500, 1500-second)) }, -scrapeInterval},
	} {
		actual := slices.Index(evaluateQueueIsGrowing(test.countMessages, 3600), true) * scrapeInterval
		if actual != test.expectedSecond {
			t.Errorf("%s: fires at second %d, expected %d", name, actual, test.expectedSecond)
		}
	}
}

func TestAccuracyAppliesTolerances(t *testing.T) {
	incident := &simulator.Incident{Start: 4000}
	flood := simulator.Case{Incident: incident, Truth: simulator.Flood.ExpectedVerdict()}
	recovery := simulator.Case{Incident: incident, Truth: simulator.Truth{State: diagnose.Draining, DrainSeconds: 300}}
	onset := simulator.ConvertToTime(incident.Start)
	for i, test := range []struct {
		reading         simulator.Case
		verdict         diagnose.Verdict
		expectedFailure string
	}{
		{simulator.Case{}, diagnose.Verdict{State: diagnose.Draining}, ""},
		{simulator.Case{}, diagnose.Verdict{State: diagnose.Unknown}, "false-alarm"},
		{flood, diagnose.Verdict{State: diagnose.Slow}, "state"},
		{flood, diagnose.Verdict{State: diagnose.Surge, Cause: diagnose.Periodic}, "cause"},
		{flood, diagnose.Verdict{State: diagnose.Surge, Cause: diagnose.Flood}, "since"},
		{flood, diagnose.Verdict{State: diagnose.Surge, Cause: diagnose.Flood, Since: new(onset.Add(-181 * time.Second))}, "since"},
		{flood, diagnose.Verdict{State: diagnose.Surge, Cause: diagnose.Flood, Since: new(onset.Add(180 * time.Second))}, ""},
		{recovery, diagnose.Verdict{State: diagnose.Draining}, "drain"},
		{recovery, diagnose.Verdict{State: diagnose.Draining, DrainSeconds: new(199.0)}, "drain"},
		{recovery, diagnose.Verdict{State: diagnose.Draining, DrainSeconds: new(450.0)}, ""},
	} {
		var accuracy Accuracy
		if actual := accuracy.addVerdict(test.reading, &test.verdict); actual != test.expectedFailure {
			t.Errorf("row %d: failed measure %q, expected %q", i, actual, test.expectedFailure)
		}
	}
}
