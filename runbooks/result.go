package runbooks

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// Step statuses, in addition to the action statuses of package audit.
const (
	statusSkipped = "skipped"
	statusStarted = "started" // only in the audit log
	statusFailed  = "failed"
	statusUnknown = "unknown" // a dry run cannot determine the result
)

// Result is the output of `runbook run`.
type Result struct {
	ID       string  `json:"id"`
	Runbook  string  `json:"runbook"`
	Incident string  `json:"incident"`
	Status   string  `json:"status"`
	Error    *string `json:"error"`
	// Changed is false if no step changed the broker or ran a program.
	Changed   bool          `json:"changed"`
	Moved     int64         `json:"moved"`
	Skipped   int64         `json:"skipped"`
	Remaining *int64        `json:"remaining"`
	Steps     []*StepResult `json:"steps"`

	secretFlags string // the --set flags that a resume requires, because secrets are not stored
}

// StepResult is the output of one step.
type StepResult struct {
	Step    string          `json:"step"` // the step's ID or 1-based index, prefixed with the path of its parent step
	Command string          `json:"command"`
	Status  string          `json:"status"`
	Error   *string         `json:"error"`
	Result  json.RawMessage `json:"result"`
}

// Print writes a line for each step.
func (r *Result) Print(w io.Writer) {
	var rows [][]string
	for _, s := range r.Steps {
		rows = append(rows, []string{s.Step, s.Status, text.Truncate(s.Command, maxCommandColumnWidth)})
	}
	if len(rows) > 0 {
		text.WriteTable(w, []string{"STEP", "STATUS", "COMMAND"}, rows)
	}
	status := r.Status
	if status == audit.Done && !r.Changed {
		status = "finished, and changed nothing"
	}
	text.Printf(w, "Runbook %s: %s. Run %s, incident %s.\n", r.Runbook, status, r.ID, r.Incident)
	if r.Status == audit.Stopped {
		text.Printf(w, "To continue, run `spillway runbook run --resume %s`.\n", strings.TrimSpace(r.ID+" "+r.secretFlags))
	}
}

func (s *StepResult) setResult(result any) {
	data, err := json.Marshal(result)
	debuglog.IgnoreError("encode step result", err)
	s.Result = data
}
