package action

import (
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/move"
)

func TestViolationTakesPrecedenceOverPass(t *testing.T) {
	plan := &Plan{overriddenGuards: []string{GuardNoLock}}
	for _, isViolated := range []bool{false, true, true, false} {
		if result := plan.CheckGuard(GuardSource, isViolated, "violation"); result.IsRefused() != isViolated {
			t.Errorf("CheckGuard(%t) = %+v", isViolated, result)
		}
	}
	plan.RecordGuard(GuardNoLock, "violation")
	expected := []GuardResult{{GuardSource, statusRefused, "violation"}, {GuardNoLock, statusOverridden, "violation"}}
	if !slices.Equal(plan.Guards, expected) {
		t.Errorf("guards = %+v, expected %+v", plan.Guards, expected)
	}
}

func TestRowsListViolationsAndSummarizePasses(t *testing.T) {
	plan := &Plan{Summary: "move\x1b[2J\n", To: []Target{{Queue: "retry", Cluster: "remote", Messages: new(int64(1)), State: "healthy"}},
		Pace: "10/s", Notes: []string{"note"}, Undo: [][]string{{"forward"}}, overriddenGuards: []string{GuardNoLock}}
	plan.RecordGuard(GuardAlarm, "")
	plan.RecordGuard(GuardNoLock, "violation")
	plan.RecordGuard(GuardSource, "violation")
	plan.RecordGuard(GuardBudget, "")
	var kinds []RowKind
	for _, row := range plan.BuildRows() {
		kinds = append(kinds, row.Kind)
	}
	expected := []RowKind{RowSummary, RowLocation, RowDestination, RowRate, RowNote, RowOverridden, RowRefused, RowPassed, RowUndo, RowCommand}
	if !slices.Equal(kinds, expected) {
		t.Errorf("kinds = %v, expected %v", kinds, expected)
	}
	var output strings.Builder
	plan.Print(&output)
	printed := output.String()
	if strings.Count(printed, "\n") != len(expected) || strings.Contains(printed, "\x1b") || strings.Contains(printed, GuardAlarm) {
		t.Errorf("printed plan = %q", printed)
	}
}

func TestRowsLimitDestinationCount(t *testing.T) {
	plan := &Plan{To: make([]Target, 3*maxDestinationRows)}
	if rowCount := len(plan.buildDestinationRows()); rowCount != maxDestinationRows+1 {
		t.Errorf("rowCount = %d, expected %d", rowCount, maxDestinationRows+1)
	}
}

func TestProgressMeterComputesFraction(t *testing.T) {
	for _, test := range []struct {
		movedCount, totalCount int64
		expected               float64
	}{{5, 20, 0.25}, {30, 20, 1}, {5, 0, unknownFraction}} {
		job := &Job{Control: &move.Control{}}
		job.lifecycle.isApplying.Store(true)
		meter := NewProgressMeter(job)
		job.Control.Report(test.movedCount, test.totalCount)
		if fraction, _ := meter.Read(); fraction != test.expected || meter.Rate <= 0 {
			t.Errorf("%+v: fraction = %v, rate = %v", test, fraction, meter.Rate)
		}
	}
}
