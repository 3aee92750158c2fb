package action

import (
	"io"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// Outcome is what an action did. It is the action's JSON result, and is stored in the audit log.
type Outcome struct {
	ID      string `json:"id"`
	Action  string `json:"action"`
	Queue   string `json:"queue"`
	Status  string `json:"status"`
	Summary string `json:"summary"`
	// Error is the reason for the status refused or stopped. Guard is set for the status refused.
	Error *string `json:"error"`
	Guard *string `json:"guard"`

	Moved      int64  `json:"moved"`
	Skipped    int64  `json:"skipped"`
	Remaining  *int64 `json:"remaining"`
	Duplicates int64  `json:"possible_duplicates"`
	Bounced    int64  `json:"bounced"`
	Rewritten  int64  `json:"rewritten"`
	// Reconciled is whether the broker's counts account for every message, or nil if they are inconclusive.
	Reconciled *bool              `json:"reconciled"`
	To         map[string]int64   `json:"destinations,omitempty"`
	Problems   []*routing.Problem `json:"problems,omitempty"`
	Consumers  *ConsumerEffect    `json:"consumers,omitempty"`
	// Originals is the archive of the moved messages as they were before --edit.
	Originals string `json:"originals,omitempty"`

	Seconds          float64          `json:"seconds"`
	Notes            []string         `json:"notes,omitempty"`
	CreatedResources []audit.Resource `json:"leaves,omitempty"`
	Until            *time.Time       `json:"until,omitempty"`
	Undo             *string          `json:"undo"`
	Plan             *Plan            `json:"plan,omitempty"`
}

// ConsumerEffect is the measured effect of an action on consumers.
type ConsumerEffect struct {
	Before     int      `json:"before"`
	After      int      `json:"after"`
	Changed    int      `json:"changed"`
	Unchanged  []string `json:"unchanged"`
	RateBefore *float64 `json:"rate_before"`
	RateAfter  *float64 `json:"rate_after"`
	Helped     *bool    `json:"helped"`
}

// markRefused records refusal, which err is or wraps.
func (o *Outcome) markRefused(refusal *RefusalError, err error) {
	o.Status, o.Summary = audit.Refused, refusedSummary
	o.Error, o.Guard = new(err.Error()), &refusal.Guard
}

// HasChanges reports whether the action moved a message, left a resource or changed a consumer.
func (o *Outcome) HasChanges() bool {
	return o.Moved > 0 || len(o.CreatedResources) > 0 || o.Consumers != nil && o.Consumers.Changed > 0
}

// Print writes the outcome as text. It writes nothing for a refusal, which the caller reports as an error.
func (o *Outcome) Print(w io.Writer) {
	if o.Status == audit.Refused {
		return
	}
	text.Printf(w, "%s\n", o.Summary)
	for _, problem := range o.Problems {
		text.Printf(w, "  %s not moved: %s", text.FormatPlural(problem.Count, "message"), problem.Text)
		if problem.Example != "" {
			text.Printf(w, " (for example, message %s)", problem.Example)
		}
		if ValidateOverridableGuard(problem.Guard) == nil {
			text.Printf(w, "; --allow %s moves them", problem.Guard)
		}
		text.Printf(w, "\n")
	}
	for _, note := range o.Notes {
		text.Printf(w, "  %s\n", note)
	}
	if o.Originals != "" {
		text.Printf(w, "  The originals are in %s; `spillway restore` publishes them.\n", o.Originals)
	}
	for _, resource := range o.CreatedResources {
		text.Printf(w, "  Left on the broker: %s\n", resource.String())
	}
	if o.Undo != nil {
		text.Printf(w, "  To undo it: %s\n", *o.Undo)
	}
	if o.Status != audit.DryRun {
		text.Printf(w, "  Logged as %s (%s).\n", o.ID, o.Status)
	}
}
