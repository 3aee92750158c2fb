package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// undoBatch is one undo of several actions. Each runs as a separate undo of one ID, with its own guards and audit records.
type undoBatch struct {
	invocation *operation.Invocation
	// events has the actions to undo, newest first.
	events []*audit.Event
	// confirmedPlans has the plans that the operator has confirmed together, by the ID of the action that they undo.
	confirmedPlans map[string][]*action.Plan
}

func (r *undoRequest) runBatch(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	environment, err := invocation.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	events, err := r.selectEvents(ctx, environment)
	if err != nil {
		return nil, err
	}
	batch := &undoBatch{invocation: invocation, events: events}
	// A protected context requires the name of each queue as the answer, so it prompts for each action.
	if !r.Yes && !r.DryRun && invocation.Confirm != nil && !bool(environment.Context.Protected) {
		if err := batch.confirmTogether(ctx); err != nil {
			return nil, err
		}
	}
	result := &UndoBatchResult{Outcome: action.Outcome{Action: invocation.Call.Name()}}
	isStopped := false
	for _, event := range events {
		if isStopped {
			result.Actions = append(result.Actions, UndoEntry{ID: event.ID, Action: event.Action, Status: statusNotStarted, Summary: "An earlier undo stopped."})
			continue
		}
		outcome, err := batch.undoAction(ctx, event.ID, batch.buildOperator(event.ID), r.DryRun)
		result.Actions = append(result.Actions, newUndoEntry(event, outcome, err))
		// An older action may depend on the state that this undo has left incomplete.
		isStopped = operation.IsErrorType[*action.IncompleteError](err)
	}
	return result, result.summarizeActions(r.DryRun)
}

// selectEvents returns the actions of the IDs, or else those of --incident, newest first and without duplicates.
func (r *undoRequest) selectEvents(ctx context.Context, environment *action.Environment) ([]*audit.Event, error) {
	if len(r.actionIDs) == 0 {
		return readIncidentActions(environment.Log.Store(), r.Incident)
	}
	timeline, err := environment.Log.Store().ReadActions(r.actionIDs...)
	if err != nil {
		return nil, err
	}
	var events []*audit.Event
	for _, actionID := range r.actionIDs {
		target, err := findUndoTarget(ctx, environment, timeline, actionID)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(events, func(event *audit.Event) bool { return event.ID == target.event.ID }) {
			events = append(events, target.event)
		}
	}
	// An action that is not in this machine's log has index -1, so it is last.
	slices.SortStableFunc(events, func(a, b *audit.Event) int {
		return slices.Index(timeline.Events, b) - slices.Index(timeline.Events, a)
	})
	return events, nil
}

// readIncidentActions returns the actions of incident, newest first, except those that were refused or are themselves an undo.
func readIncidentActions(store *audit.Store, incident string) ([]*audit.Event, error) {
	timeline, err := store.ReadIncident(incident)
	if err != nil {
		return nil, err
	}
	var events []*audit.Event
	for _, event := range slices.Backward(timeline.Events) {
		if event.Type == audit.ActionEvent && strings.EqualFold(event.Incident, incident) && event.Undoes == "" && event.Status != audit.Refused {
			events = append(events, event)
		}
	}
	if len(events) > 0 {
		return events, nil
	}
	knownIDs, err := audit.ListIncidentIDs(store)
	if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("the audit log has no action in incident %q; %s", incident,
		text.SuggestName(incident, knownIDs, "run `spillway audit list` to see the actions"))
}

// undoAction runs undo for actionID alone, with the flags of the batch. The outcome may be nil.
func (b *undoBatch) undoAction(ctx context.Context, actionID string, operator action.Operator, isDryRun bool) (*action.Outcome, error) {
	outer := b.invocation.Call
	call := outer.NewCall()
	err := errors.Join(call.Set("id", actionID), call.Set("dry-run", fmt.Sprint(isDryRun)))
	if err != nil {
		return nil, err
	}
	if err := outer.PropagateFlags(call, outer.ListKeys()...); err != nil {
		return nil, err
	}
	env := *b.invocation.Env
	env.Operator = operator
	result, err := call.Run(ctx, &env)
	outcome, _ := result.(*action.Outcome)
	return outcome, err
}

// confirmTogether plans each undo as a dry run, shows one combined plan, and prompts once. It does not prompt if no undo can run.
func (b *undoBatch) confirmTogether(ctx context.Context) error {
	environment, err := b.invocation.ResolveEnvironment(ctx)
	if err != nil {
		return err
	}
	combined := b.invocation.NewPlan(environment, "")
	plansByID := map[string][]*action.Plan{}
	for _, event := range b.events {
		var plans []*action.Plan
		operator := action.Operator{Notify: b.invocation.Notify, ShowPlan: func(plan *action.Plan) { plans = append(plans, plan) }}
		_, err := b.undoAction(ctx, event.ID, operator, true)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			combined.AddNote("%s (%s) is not included: %v", event.ID, event.Action, err)
			continue
		}
		plansByID[event.ID] = plans
		for _, plan := range plans {
			addToCombinedPlan(&combined, event, plan)
		}
	}
	if len(plansByID) == 0 {
		return nil
	}
	combined.Summary = fmt.Sprintf("undo %s, newest first", text.FormatPlural(len(plansByID), "action"))
	if b.invocation.ShowPlan != nil {
		b.invocation.ShowPlan(&combined)
	}
	if !b.invocation.Confirm(ctx, action.Question{Text: "Continue?"}) {
		return &action.RefusalError{Guard: action.GuardUnconfirmed, Text: "the confirmation was declined"}
	}
	b.confirmedPlans = plansByID
	return nil
}

// addToCombinedPlan adds plan, which undoes event, to combined. The first plan sets the location.
func addToCombinedPlan(combined *action.Plan, event *audit.Event, plan *action.Plan) {
	if combined.Cluster == "" {
		combined.Context, combined.Cluster, combined.Host, combined.Vhost = plan.Context, plan.Cluster, plan.Host, plan.Vhost
	}
	summary := plan.Summary
	if plan.Vhost != combined.Vhost {
		summary += ", in vhost " + plan.Vhost
	}
	combined.AddNote("%s (%s): %s", event.ID, event.Action, summary)
	for _, note := range plan.Notes {
		combined.AddNote("%s: %s", event.ID, note)
	}
	combined.To = append(combined.To, plan.To...)
	for _, guard := range plan.Guards {
		if !slices.Contains(combined.Guards, guard) {
			combined.Guards = append(combined.Guards, guard)
		}
	}
}

// buildOperator returns the callbacks for the undo of actionID. They prompt only for a plan that exceeds the confirmed ones.
func (b *undoBatch) buildOperator(actionID string) action.Operator {
	original, confirmed := b.invocation.Operator, b.confirmedPlans[actionID]
	if confirmed == nil {
		return original
	}
	var current *action.Plan
	operator := original
	operator.ShowPlan = func(plan *action.Plan) { current = plan }
	operator.Confirm = func(ctx context.Context, question action.Question) bool {
		if question.RequiredAnswer == "" && slices.ContainsFunc(confirmed, func(plan *action.Plan) bool { return isWithinPlan(current, plan) }) {
			return true
		}
		if original.ShowPlan != nil {
			original.ShowPlan(current)
		}
		return original.Confirm(ctx, question)
	}
	return operator
}

// isWithinPlan reports whether plan is the same action as confirmed, and moves no more messages.
func isWithinPlan(plan, confirmed *action.Plan) bool {
	isWithinCount := confirmed.Messages == nil || plan.Messages != nil && *plan.Messages <= *confirmed.Messages
	return plan.Action == confirmed.Action && plan.Queue == confirmed.Queue && isWithinCount
}
