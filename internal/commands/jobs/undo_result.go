package jobs

import (
	"errors"
	"fmt"
	"io"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// The statuses of an UndoEntry, in addition to those of an action.
const (
	statusSkipped    = "skipped" // the action was undone already, or has no inverse
	statusFailed     = "failed"  // an error occurred before the undo changed anything
	statusNotStarted = "not-started"
)

// UndoBatchResult is the result of an undo of several actions. Outcome has the totals, and no ID.
type UndoBatchResult struct {
	action.Outcome
	Actions []UndoEntry `json:"actions"`
}

// UndoEntry is the result for one action of an UndoBatchResult.
type UndoEntry struct {
	// ID and Action identify the action to undo.
	ID      string `json:"id"`
	Action  string `json:"action"`
	Status  string `json:"status"`
	Summary string `json:"summary"`
	// Outcome is the result of its undo, or nil if that has no plan.
	Outcome *action.Outcome `json:"outcome"`

	err error
}

// newUndoEntry classifies outcome and err, the results of the undo of event. outcome may be nil.
func newUndoEntry(event *audit.Event, outcome *action.Outcome, err error) UndoEntry {
	entry := UndoEntry{ID: event.ID, Action: event.Action, Outcome: outcome, err: err}
	skipErr, isSkipped := errors.AsType[nothingToUndoError](err)
	switch {
	case isSkipped:
		entry.Status, entry.Summary = statusSkipped, skipErr.reason
	case operation.IsErrorType[*action.IncompleteError](err):
		entry.Status, entry.Summary = audit.Stopped, err.Error()
	case operation.IsErrorType[*action.RefusalError](err):
		entry.Status, entry.Summary = audit.Refused, err.Error()
	case err != nil:
		entry.Status, entry.Summary = statusFailed, err.Error()
	case outcome.Status == audit.Done && outcome.Moved == 0 && event.UndoneBy != "":
		entry.Status, entry.Summary = statusSkipped, describeAlreadyUndone(event)
	default:
		entry.Status, entry.Summary = outcome.Status, outcome.Summary
	}
	if entry.Status == audit.Done && event.UndoneBy == "" && outcome.Moved < event.Moved {
		entry.Summary += fmt.Sprintf(" The action had moved %s.", text.FormatCount(event.Moved))
	}
	return entry
}

// addTotals adds the counts of the entries to r.Outcome.
func (r *UndoBatchResult) addTotals() {
	isInconclusive := false
	for _, entry := range r.Actions {
		outcome := entry.Outcome
		if outcome == nil {
			continue
		}
		r.Moved += outcome.Moved
		r.Skipped += outcome.Skipped
		r.Duplicates += outcome.Duplicates
		r.Problems = append(r.Problems, outcome.Problems...)
		if outcome.Reconciled == nil {
			isInconclusive = isInconclusive || outcome.Moved > 0
		} else if r.Reconciled == nil || *r.Reconciled {
			r.Reconciled = outcome.Reconciled
		}
	}
	if isInconclusive && r.Reconciled != nil && *r.Reconciled {
		r.Reconciled = nil
	}
}

// summarizeActions sets the totals, the status and the summary of r, and returns the error that determines the exit code.
func (r *UndoBatchResult) summarizeActions(isDryRun bool) error {
	r.addTotals()
	countByStatus := map[string]int{}
	var firstErr error
	for _, entry := range r.Actions {
		countByStatus[entry.Status]++
		if firstErr == nil && entry.Status != statusSkipped && entry.err != nil {
			firstErr = fmt.Errorf("undo of %s: %w", entry.ID, entry.err)
		}
	}
	actionCount := text.FormatPlural(len(r.Actions), "action")
	r.Status, r.Summary = audit.Done, fmt.Sprintf("Undid %d of %s.", countByStatus[audit.Done], actionCount)
	if isDryRun {
		r.Status, r.Summary = audit.DryRun, fmt.Sprintf("Dry run: %d of %s can be undone.", countByStatus[audit.DryRun], actionCount)
	}
	if countByStatus[statusSkipped] == len(r.Actions) {
		firstErr = &action.RefusalError{Guard: action.GuardSource, Text: "each action was undone already, or cannot be undone"}
	}
	if firstErr == nil {
		return nil
	}
	r.Error = new(firstErr.Error())
	if countByStatus[audit.Done]+countByStatus[audit.Stopped] > 0 {
		r.Status = audit.Stopped
		return &action.IncompleteError{Err: firstErr}
	}
	r.Status = audit.Refused
	if refusal, isRefusal := errors.AsType[*action.RefusalError](firstErr); isRefusal {
		r.Guard = &refusal.Guard
	}
	return firstErr
}

// Print writes one line for each action, with the details of each undo that ran, and then the summary.
func (r *UndoBatchResult) Print(w io.Writer) {
	for _, entry := range r.Actions {
		text.Printf(w, "%s (%s) %s: ", entry.ID, entry.Action, entry.Status)
		if entry.Outcome == nil || entry.Status != audit.Done && entry.Status != audit.Stopped {
			text.Printf(w, "%s\n", entry.Summary)
			continue
		}
		outcome := *entry.Outcome
		if entry.Status == audit.Done {
			outcome.Summary = entry.Summary
		}
		outcome.Print(w)
	}
	text.Printf(w, "%s\n", r.Summary)
}
