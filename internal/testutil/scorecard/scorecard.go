// Package scorecard measures the accuracy of the classifier on the scenarios.
package scorecard

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/text"
)

// Scorecard compares verdicts with the expected state and cause of each scenario. Only the primary cause counts.
type Scorecard struct {
	ScenarioCount, CorrectStateCount      int
	ExpectedCauseCount, CorrectCauseCount int
	MissedIncidentCount, FalseAlarmCount  int
	Mismatches                            []string

	confusionMatrix map[[2]diagnose.State]int
}

// AddSnapshot classifies and scores a snapshot of one scenario group.
func (c *Scorecard) AddSnapshot(label string, snap *diagnose.Snapshot) {
	if c.confusionMatrix == nil {
		c.confusionMatrix = map[[2]diagnose.State]int{}
	}
	verdicts := diagnose.Classify(snap, diagnose.Options{})
	findVerdictIndex := func(d scenario.Scenario) int {
		queue := d.BuildWorkloads(0, scenario.FaultAt)[0].Queue
		return slices.IndexFunc(verdicts, func(v *diagnose.Verdict) bool { return v.Name == queue })
	}
	groups := scenario.GroupScenariosByBroker()
	groupIndex := max(0, slices.IndexFunc(groups, func(group []scenario.Scenario) bool { return findVerdictIndex(group[0]) >= 0 }))
	for _, d := range groups[groupIndex] {
		actual := &diagnose.Verdict{State: diagnose.Unknown, Summary: "The queue is not in the snapshot."}
		if i := findVerdictIndex(d); i >= 0 {
			actual = verdicts[i]
		}
		c.confusionMatrix[[2]diagnose.State{d.State, actual.State}]++
		incrementIf := func(n *int, condition bool) {
			if condition {
				*n++
			}
		}
		c.ScenarioCount++
		incrementIf(&c.CorrectStateCount, actual.State == d.State)
		incrementIf(&c.ExpectedCauseCount, d.Cause != "")
		incrementIf(&c.CorrectCauseCount, d.Cause != "" && actual.Cause == d.Cause)
		incrementIf(&c.MissedIncidentCount, d.State.IsIncident() && !actual.State.IsIncident())
		incrementIf(&c.FalseAlarmCount, !d.State.IsIncident() && (actual.State.IsIncident() || actual.State == diagnose.Unknown))
		if actual.State != d.State || actual.Cause != d.Cause {
			c.Mismatches = append(c.Mismatches, fmt.Sprintf("%s %s: expected %s %s, got %s %s: %s",
				label, d.Name, d.State, d.Cause, actual.State, actual.Cause, actual.Summary))
		}
	}
}

// AddRecording scores the last snapshot of a gzipped recording.
func (c *Scorecard) AddRecording(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	reader, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	rec, err := observe.ReadRecording(reader)
	if err == nil {
		c.AddSnapshot(filepath.Base(path), rec.SnapshotAt(rec.Len()-1))
	}
	return err
}

// Print writes the confusion matrix, the scores and each mismatch.
func (c *Scorecard) Print(w io.Writer) {
	headings := []string{"expected \\ actual"}
	var rows [][]string
	for _, expected := range diagnose.States {
		headings = append(headings, ">"+string(expected))
		row := []string{string(expected)}
		for _, actual := range diagnose.States {
			row = append(row, fmt.Sprint(c.confusionMatrix[[2]diagnose.State{expected, actual}]))
		}
		if expected != diagnose.Unknown {
			rows = append(rows, row)
		}
	}
	text.WriteTable(w, headings, rows)
	text.Printf(w, "\nstates %d/%d (%.1f%%), causes %d/%d (%.1f%%), missed %d, false alarms %d\n",
		c.CorrectStateCount, c.ScenarioCount, 100*float64(c.CorrectStateCount)/float64(c.ScenarioCount),
		c.CorrectCauseCount, c.ExpectedCauseCount, 100*float64(c.CorrectCauseCount)/float64(c.ExpectedCauseCount), c.MissedIncidentCount, c.FalseAlarmCount)
	for _, line := range c.Mismatches {
		text.Printf(w, "%s\n", line)
	}
}
