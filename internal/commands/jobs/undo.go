package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/consumers"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/operation"
)

// UndoOperation is `spillway undo`.
var UndoOperation = &operation.Operation{
	Use:     "undo [ID...]",
	Summary: "Reverse actions, and remove what they created",
	Help: `Runs the inverse commands that the action's plan recorded, as a new action with the same guards.
A park can be undone from any machine. A replay or a kick cannot be undone.
Several IDs, or --incident with no ID, are undone newest first, after one confirmation.`,
	Example: `spillway undo k3v7q2mxab --rate 200
spillway undo --incident INC-42`,
	IsAction: true,
	New:      func() operation.Request { return &undoRequest{} },
}

type undoRequest struct {
	messages.MoveAction
	actionIDs []string
}

func (r *undoRequest) Bind(flags *pflag.FlagSet) {
	operation.ListFlag(flags, &r.actionIDs, "id", "ID", "the action's ID, as `audit list` shows it")
	r.BindMoveFlags(flags, "unlimited")
	flags.Lookup("incident").Usage = "the incident ID, for the audit log; with no ID, undo all of its actions"
}

func (r *undoRequest) ValidateFlags() error {
	if len(r.actionIDs) == 0 && r.Incident == "" {
		return errors.New("ID is missing; name the actions as `spillway audit list` shows them, or add --incident")
	}
	return nil
}

// ApplySavedPlanFlags does nothing: a saved plan belongs to the inverse command, which loads it.
func (r *undoRequest) ApplySavedPlanFlags(*operation.Call) error { return nil }

func (r *undoRequest) Run(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	if len(r.actionIDs) == 1 {
		return r.runSingle(ctx, invocation)
	}
	// A run sets --incident on every step, so a step without an ID would undo the whole incident.
	if len(r.actionIDs) == 0 && invocation.Link.Run != "" {
		return nil, app.NewUsageError("an undo step in a runbook requires an ID; set its id")
	}
	for _, flagName := range []string{"limit", "plan", "save-plan"} {
		if invocation.Call.Values(flagName) != nil {
			return nil, app.NewUsageError("--%s applies to one action; run undo with one ID at a time", flagName)
		}
	}
	return r.runBatch(ctx, invocation)
}

func (r *undoRequest) runSingle(ctx context.Context, invocation *operation.Invocation) (operation.Result, error) {
	environment, err := invocation.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	timeline, err := environment.Log.Store().ReadActions(r.actionIDs[0])
	if err != nil {
		return nil, err
	}
	target, err := findUndoTarget(ctx, environment, timeline, r.actionIDs[0])
	if err != nil {
		return nil, err
	}
	invocation.Env, err = invocation.WithVhost(ctx, cmp.Or(target.plan.Vhost, environment.Client.Vhost))
	if err != nil {
		return nil, err
	}
	invocation.Link.Undoes = target.event.ID
	environment, err = invocation.ResolveEnvironment(ctx)
	if err != nil {
		return nil, err
	}
	preparation, err := target.prepareUndo(ctx, environment)
	if err != nil {
		return nil, err
	}
	if preparation.violation != "" || preparation.hasShovel {
		result, err := r.ExecuteAction(ctx, invocation, cmp.Or(target.plan.Queue, target.event.ID), action.ConsumersLock, preparation)
		if refusal, isRefusal := errors.AsType[*action.RefusalError](err); isRefusal && refusal.Guard == action.GuardSource && preparation.isNothingToUndo {
			return result, nothingToUndoError{err, refusal.Text}
		}
		if err != nil || len(target.plan.Undo) == 0 {
			return result, err
		}
	}
	return r.runInverseCommands(ctx, invocation, target.plan.Undo)
}

// runInverseCommands runs commands until one fails, and returns their merged outcome.
func (r *undoRequest) runInverseCommands(ctx context.Context, invocation *operation.Invocation, commands [][]string) (operation.Result, error) {
	var total *action.Outcome
	for _, argv := range commands {
		outcome, err := r.runInverseCommand(ctx, invocation, argv)
		total = mergeOutcomes(total, outcome)
		if err == nil {
			continue
		}
		if total == nil {
			return nil, err
		}
		if _, isIncomplete := errors.AsType[*action.IncompleteError](err); total.Moved > 0 && !isIncomplete {
			total.Status = audit.Stopped
			return total, &action.IncompleteError{Err: err}
		}
		return total, err
	}
	return total, nil
}

func (r *undoRequest) runInverseCommand(ctx context.Context, invocation *operation.Invocation, argv []string) (*action.Outcome, error) {
	inverse, err := parseInverse(argv)
	if err != nil {
		return nil, err
	}
	if inverse.Name() == "archive" { // An earlier, partial undo may have written the recorded file.
		if err := inverse.Set("file", findUnusedPath(inverse.Values("file")[0])); err != nil {
			return nil, err
		}
	}
	if recordedFilter := inverse.Values("where"); recordedFilter != nil && r.Where != nil {
		if err := inverse.Set("where", fmt.Sprintf("(%s) && (%s)", recordedFilter[0], r.Where.Source)); err != nil {
			return nil, err
		}
	}
	flagNames := slices.DeleteFunc(invocation.Call.ListKeys(), invocation.Call.IsArgument)
	if err := invocation.Call.PropagateFlags(inverse, flagNames...); err != nil {
		return nil, err
	}
	result, err := inverse.Run(ctx, invocation.Env)
	outcome, _ := result.(*action.Outcome)
	return outcome, err
}

// mergeOutcomes adds previous to next and returns next. A forward to several shards has one inverse command for each. Either may be nil.
func mergeOutcomes(previous, next *action.Outcome) *action.Outcome {
	if previous == nil || next == nil {
		return cmp.Or(previous, next)
	}
	next.Summary = previous.Summary + " " + next.Summary
	next.Moved += previous.Moved
	next.Skipped += previous.Skipped
	next.Duplicates += previous.Duplicates
	if previous.Remaining != nil && next.Remaining != nil {
		*next.Remaining += *previous.Remaining
	}
	if previous.Reconciled == nil && next.Reconciled != nil && *next.Reconciled {
		next.Reconciled = nil
	}
	next.Problems = slices.Concat(previous.Problems, next.Problems)
	next.Notes = slices.Concat(previous.Notes, next.Notes)
	return next
}

// findUnusedPath returns path, with a number before its extension if that file exists.
func findUnusedPath(path string) string {
	candidate, extension := path, filepath.Ext(path)
	for number := 2; ; number++ {
		if _, err := os.Lstat(candidate); err != nil {
			return candidate
		}
		candidate = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(path, extension), number, extension)
	}
}

// parseInverse parses a command line that a plan has recorded as its inverse.
func parseInverse(argv []string) (*operation.Call, error) {
	return operation.ParseCall([]*operation.Operation{
		messages.ForwardOperation, messages.ArchiveOperation, messages.RestoreOperation, consumers.PrefetchOperation, consumers.ScaleOperation,
	}, argv)
}
