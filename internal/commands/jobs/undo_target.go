package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
)

// undoTarget is the action to undo.
type undoTarget struct {
	event *audit.Event
	plan  *action.Plan
}

// findUndoTarget reads the action from timeline. If timeline does not have it, the action is reconstructed from its resources on the broker.
func findUndoTarget(ctx context.Context, environment *action.Environment, timeline *audit.Timeline, actionID string) (undoTarget, error) {
	event, notFoundErr := timeline.FindEvent(actionID)
	if notFoundErr == nil {
		return loadUndoTarget(event)
	}
	client := environment.Client
	queues, err := client.ListQueueDepths(ctx, client.Vhost)
	if err != nil {
		return undoTarget{}, err
	}
	plan := reconstructPlan(actionID, listBrokerLeftovers(ctx, client, queues))
	if len(plan.CreatedResources) == 0 {
		return undoTarget{}, notFoundErr
	}
	plan.Vhost = client.Vhost
	return undoTarget{&audit.Event{ID: actionID, Status: audit.Done}, plan}, nil
}

func loadUndoTarget(event *audit.Event) (undoTarget, error) {
	records, err := audit.LoadRecords(event)
	if err != nil {
		return undoTarget{}, err
	}
	plan := &action.Plan{}
	detail := records[event][0].Detail
	if detail != nil && detail.Plan != nil {
		err = json.Unmarshal(detail.Plan, plan)
	}
	return undoTarget{event, plan}, err
}

// reconstructPlan returns a plan with the resources of actionID among leftovers, and the inverse command for a holding queue.
func reconstructPlan(actionID string, leftovers []RemainingResource) *action.Plan {
	plan := &action.Plan{}
	for _, leftover := range leftovers {
		if leftover.ID != actionID {
			continue
		}
		plan.CreatedResources = append(plan.CreatedResources, leftover.What)
		if leftover.What.Kind == audit.ResourceHoldingQueue {
			plan.Undo = [][]string{diagnose.BuildArgv("forward", []string{leftover.What.Name}, "--to", leftover.Queue)}
		}
	}
	return plan
}

// prepareUndo determines what must happen before the inverse commands run.
func (t undoTarget) prepareUndo(ctx context.Context, environment *action.Environment) (*undoPreparation, error) {
	overview, err := environment.Client.FetchOverview(ctx)
	if err != nil {
		return nil, err
	}
	id := t.event.ID
	preparation := &undoPreparation{shovel: newShovelResource(id)}
	if slices.Contains(t.plan.CreatedResources, preparation.shovel) {
		preparation.hasShovel = fetchShovelExists(ctx, environment.Client, preparation.shovel.Name)
	}
	switch {
	case t.plan.Cluster != "" && t.plan.Cluster != overview.Cluster:
		preparation.violation = fmt.Sprintf("action %s ran on cluster %s, not on %s; connect to that cluster", id, t.plan.Cluster, overview.Cluster)
	case t.event.Status == audit.Running:
		preparation.violation = fmt.Sprintf("action %s is still running; stop it first with `spillway jobs stop %s`", id, id)
	case t.event.Status == audit.Refused:
		preparation.violation = fmt.Sprintf("action %s was refused, so there is nothing to undo", id)
		preparation.isNothingToUndo = true
	case preparation.hasShovel:
		// The shovel is deleted, whether or not the action has an inverse command.
	case len(t.plan.Undo) == 0:
		preparation.violation = cmp.Or(t.plan.NoUndo, fmt.Sprintf("action %s has no inverse command", id))
		preparation.isNothingToUndo = true
	default:
		preparation.violation, err = t.checkNotUndone(ctx, environment, overview.Cluster)
		preparation.isNothingToUndo = preparation.violation != ""
	}
	return preparation, err
}

func fetchShovelExists(ctx context.Context, client *broker.Client, name string) bool {
	shovels, err := client.ListShovels(ctx)
	debuglog.IgnoreError("list shovels", err)
	return slices.ContainsFunc(shovels, func(shovel management.Shovel) bool { return shovel.Name == name })
}

// checkNotUndone returns a violation if an earlier undo has left nothing to do, or "".
func (t undoTarget) checkNotUndone(ctx context.Context, environment *action.Environment, cluster string) (string, error) {
	inverse, err := parseInverse(t.plan.Undo[0])
	if err != nil {
		return "", err
	}
	if queue := inverse.Values("queue"); queue != nil && messages.IsHoldingQueue(queue[0]) {
		_, err := environment.Client.FetchQueueDepth(ctx, queue[0])
		if errors.Is(err, brokererr.ErrNotFound) {
			return fmt.Sprintf("the holding queue of action %s no longer exists, so it has been undone already", t.event.ID), nil
		}
		debuglog.IgnoreError("fetch the holding queue", err)
		return "", nil
	}
	if t.event.UndoneBy != "" && !canResume(environment, cluster, inverse) {
		return describeAlreadyUndone(t.event), nil
	}
	return "", nil
}

func describeAlreadyUndone(event *audit.Event) string {
	return fmt.Sprintf("action %s was undone already, by %s", event.ID, event.UndoneBy)
}

// canResume reports whether running inverse again handles only the messages that earlier runs have left.
func canResume(environment *action.Environment, cluster string, inverse *operation.Call) bool {
	if inverse.Name() != "restore" {
		return inverse.Values("where") != nil // It selects by the action's header.
	}
	checkpoint, err := messages.LoadRestoreCheckpoint(environment, cluster, inverse.Values("file")[0], inverse.Values("to")[0])
	debuglog.IgnoreError("load the restore checkpoint", err)
	return err == nil && checkpoint.Count() > 0
}

// undoPreparation is the action.Change that precedes the inverse commands. It refuses the undo, or deletes a shovel that outlived its job.
type undoPreparation struct {
	// violation is the reason to refuse the undo, or "".
	violation string
	// isNothingToUndo is set if violation is that the action was undone already, or has no inverse.
	isNothingToUndo bool
	shovel          audit.Resource
	hasShovel       bool
}

// nothingToUndoError wraps the refusal of an undo that no retry can change.
type nothingToUndoError struct {
	error
	reason string
}

func (e nothingToUndoError) Unwrap() error { return e.error }

func (p *undoPreparation) Plan(_ context.Context, job *action.Job) error {
	result := job.Plan.RecordGuard(action.GuardSource, p.violation)
	if !result.IsRefused() {
		job.Plan.Summary, job.Plan.NoUndo = "remove "+p.shovel.String(), "Run the forward again."
	}
	return nil
}

func (p *undoPreparation) Apply(ctx context.Context, job *action.Job, outcome *action.Outcome) error {
	if err := job.Client.DeleteShovel(ctx, p.shovel.Name); err != nil {
		outcome.Summary, outcome.CreatedResources = "The shovel was not deleted.", []audit.Resource{p.shovel}
		return err
	}
	outcome.Summary = "Removed " + p.shovel.String() + "."
	return nil
}
