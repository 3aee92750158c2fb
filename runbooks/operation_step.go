package runbooks

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// dryRunQueries are the read-only commands that a dry run executes, in addition to the capacity commands.
var dryRunQueries = []string{"diagnose", "consumers", "inspect", "peek", "jobs", "doctor"}

func isExecutedInDryRun(call *operation.Call) bool {
	return call.IsAction || slices.Contains(dryRunQueries, call.Name()) || strings.HasPrefix(call.Name(), "capacity")
}

func (r *runner) runOperation(ctx context.Context, call *operation.Call, stepResult *StepResult) error {
	if r.opts.DryRun && !isExecutedInDryRun(call) {
		stepResult.Status = statusUnknown
		return nil
	}
	if err := r.setRunFlags(call); err != nil {
		return err
	}
	env := *r.env.Env
	env.Link.Run, env.Link.Step = r.ID, stepResult.Step
	var previouslyMoved int64
	if call.IsAction {
		moved, isComplete, err := r.applyResumeProgress(call, stepResult)
		if isComplete || err != nil {
			return err
		}
		previouslyMoved = moved
		env.Link.Approved, err = r.findApprovedPlan(stepResult.Step, previouslyMoved)
		if err != nil {
			return err
		}
	}
	result, err := call.Run(ctx, &env)
	r.reportResult(result, stepResult, previouslyMoved)
	// An earlier step, which the dry run did not apply, may remove the cause of the error.
	if r.opts.DryRun && err != nil && call.IsAction && r.hasChanges {
		r.Notify(fmt.Sprintf("  Without the changes of the earlier steps: %v", err))
		stepResult.Status = statusUnknown
		return nil
	}
	return err
}

// setRunFlags passes the run's incident, reason, guard overrides and confirmation to call.
func (r *runner) setRunFlags(call *operation.Call) error {
	// A diagnose step that finds an incident has not failed.
	defaults := []struct{ key, value string }{{"fail-on", "none"}}
	if call.IsAction || call.Name() == "audit note" {
		defaults = []struct{ key, value string }{{"incident", r.Incident}, {"reason", r.Reason}}
	}
	for _, flag := range defaults {
		if flag.value == "" || call.Flags.Lookup(flag.key) == nil || call.Values(flag.key) != nil && flag.key != "incident" {
			continue
		}
		if err := call.Set(flag.key, flag.value); err != nil {
			return err
		}
	}
	if !call.IsAction {
		return nil
	}
	for _, guard := range r.Allow {
		if err := call.Set("allow", guard); err != nil {
			return err
		}
	}
	return r.env.PropagateConsent(call)
}

// findApprovedPlan returns the saved plan of the step at path, with previouslyMoved subtracted from its message count.
// It returns nil if the run has no saved plan.
func (r *runner) findApprovedPlan(path string, previouslyMoved int64) (*action.Plan, error) {
	if r.Approved == nil {
		return nil, nil
	}
	approved := r.Approved.Steps[path]
	if approved == nil {
		const reason = "this step could not be planned when the plan was saved; save a new plan, or run the runbook without --plan"
		return nil, &action.RefusalError{Guard: action.GuardSavedPlan, Text: reason}
	}
	if approved.Messages == nil || previouslyMoved == 0 {
		return approved, nil
	}
	remainder := *approved
	remainder.Messages = new(max(0, *approved.Messages-previouslyMoved))
	return &remainder, nil
}

// reportResult stores result, which may be nil, in stepResult and shows it to the operator.
func (r *runner) reportResult(result operation.Result, stepResult *StepResult, previouslyMoved int64) {
	if result == nil {
		return
	}
	if outcome, isOutcome := result.(*action.Outcome); isOutcome {
		outcome.Moved += previouslyMoved
		if r.opts.DryRun {
			stepResult.Status = audit.DryRun
			r.plans[stepResult.Step] = outcome.Plan
		}
	}
	stepResult.setResult(result)
	var output strings.Builder
	result.Print(&output)
	for line := range strings.Lines(output.String()) {
		r.Notify("  " + strings.TrimRight(line, "\n"))
	}
}

// applyResumeProgress subtracts the messages that a step moved before a resume from its limit, and reports whether the step is complete.
func (r *runner) applyResumeProgress(call *operation.Call, stepResult *StepResult) (moved int64, isComplete bool, err error) {
	events := r.earlierActions[stepResult.Step]
	for _, event := range events {
		moved += event.Moved
		isComplete = isComplete || event.Status == audit.Done
	}
	if moved > 0 {
		r.Notify(fmt.Sprintf("  The step moved %s before the resume.", text.FormatPlural(moved, "message")))
	}
	if limitValues := call.Values("limit"); limitValues != nil && moved > 0 && !isComplete {
		limit, parseErr := strconv.ParseInt(limitValues[0], 10, 64)
		debuglog.IgnoreError("parse step limit", parseErr)
		if moved < limit {
			return moved, false, call.Set("limit", strconv.FormatInt(limit-moved, 10))
		}
		isComplete = true
	}
	if isComplete {
		last := events[len(events)-1]
		stepResult.setResult(action.Outcome{ID: last.ID, Action: last.Action, Queue: last.Queue, Status: audit.Done,
			Summary: last.Result, Moved: moved, Remaining: last.Remaining})
	}
	return moved, isComplete, nil
}
