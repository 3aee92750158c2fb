package demo

import (
	"io"

	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/text"
)

// demoResult is the results of the commands that the demo ran, and the answer of a drill.
type demoResult struct {
	Recording bool               `json:"recording"`
	Diagnosis operation.Result   `json:"diagnosis,omitempty"`
	Replay    operation.Result   `json:"replay,omitempty"`
	Audit     operation.Result   `json:"audit,omitempty"`
	Verified  operation.Result   `json:"verified,omitempty"`
	Answer    *scenario.Scenario `json:"answer,omitempty"`
}

func (r *demoResult) Print(w io.Writer) {
	for _, result := range []operation.Result{r.Diagnosis, r.Replay, r.Audit, r.Verified} {
		if result != nil {
			result.Print(w)
			text.Printf(w, "\n")
		}
	}
	if r.Answer != nil {
		text.Printf(w, "Answer: %s %s. %s\n", r.Answer.State, r.Answer.Cause, r.Answer.About)
	}
}

// drillList is the result of --list.
type drillList struct {
	Drills []scenario.Scenario `json:"drills"`
}

func (l drillList) Print(w io.Writer) {
	var rows [][]string
	for _, drill := range l.Drills {
		rows = append(rows, []string{drill.Name, string(drill.State), string(drill.Cause), drill.About})
	}
	text.WriteTable(w, []string{"DRILL", "STATE", "CAUSE", "DESCRIPTION"}, rows)
}
