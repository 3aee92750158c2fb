package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// minShovelHintCount is the size from which a plan mentions a local shovel. A smaller move takes only seconds through the client.
const minShovelHintCount = 100_000

// ShovelName returns the name of the shovel that the action with this ID creates.
func ShovelName(id string) string { return endpoint.ResourceName("shovel", id) }

// NewShovelResource returns the audit resource for the shovel of the action with this ID.
func NewShovelResource(id string) audit.Resource {
	return audit.Resource{Kind: audit.ResourceShovel, Name: ShovelName(id)}
}

// listMissingShovelCapabilities returns what the move needs and a shovel to d would ignore without an error.
func (r *forwardRun) listMissingShovelCapabilities(d *routing.Destination) (capabilities []string) {
	addIf := func(isRequired bool, capability string) {
		if isRequired {
			capabilities = append(capabilities, capability)
		}
	}
	limit, source := r.effectiveLimit(), r.source
	addIf(r.Where != nil || r.key != nil, "filter or shard")
	addIf(r.hasEdits(), "edit messages")
	addIf(r.rate != nil && *r.rate > 0 || d.Budget > 0 || r.job.Context.MaxRate > 0, "apply a rate, a budget or a max_rate")
	addIf(r.remote != nil, "reach another cluster without its password being stored in the broker")
	addIf(d.Settings.MaxLength != nil || d.Settings.MaxBytes != nil, "stop at the length limit of "+d.Name)
	addIf(source.Info.AutoDelete || source.Settings.SingleActive && source.Count.Consumers > 0,
		"consume from "+r.queue+" safely, because it is auto-delete or has a single active consumer")
	addIf(limit > 0 && (r.follow || limit < int64(source.Count.Ready) && source.Info.Type == "quorum"),
		"stop at --limit on this queue without redelivering the remaining messages")
	return capabilities
}

// planShovelHint mentions --engine shovel in the plan of a large move that a local shovel could do.
func (r *forwardRun) planShovelHint(ctx context.Context) {
	p := r.job.Plan
	if r.computeShovelCount(int64(r.source.Count.Ready)) < minShovelHintCount || p.FirstRefusal() != nil {
		return
	}
	d, err := r.router.ResolveDestination(ctx, r.destinations[0])
	if err != nil || len(r.listMissingShovelCapabilities(d)) > 0 || r.findLocalShovelObstacle(d) != "" {
		debuglog.IgnoreError("resolve the destination of a shovel", err)
		return
	}
	obstacle, err := r.findShovelPluginObstacle(ctx)
	debuglog.IgnoreError("check the Shovel plugin", err)
	if obstacle == "" && err == nil {
		p.AddNote("--engine shovel would move them faster, inside the cluster, but writes no ledger.")
	}
}

// planShovel refuses each option and queue setting that a shovel would ignore without an error.
func (r *forwardRun) planShovel(ctx context.Context) error {
	p := r.job.Plan
	d, err := r.router.ResolveDestination(ctx, r.destinations[0])
	if err != nil {
		return err
	}
	for _, capability := range r.listMissingShovelCapabilities(d) {
		p.RecordGuard(action.GuardDriver, "a shovel cannot "+capability+"; remove --engine shovel")
	}
	obstacle, err := r.findShovelPluginObstacle(ctx)
	if err != nil {
		return err
	}
	p.RecordGuard(action.GuardDriver, obstacle)
	p.Pace = "unlimited, by the cluster's shovel, with the local protocol"
	if reason := r.findLocalShovelObstacle(d); reason != "" {
		p.Pace = "unlimited, by the cluster's shovel, over AMQP 0-9-1: " + reason
	}
	p.CreatedResources = append(p.CreatedResources, NewShovelResource(r.job.ID))
	p.AddNote("The messages do not pass through this process, so no ledger is written, and their per-message TTLs still apply.")
	if p.FirstRefusal() == nil {
		return r.planShovelExpiry(ctx, d)
	}
	return nil
}

// findShovelPluginObstacle returns a violation if the Shovel plugin is disabled or the user may not manage shovels, or "".
func (r *forwardRun) findShovelPluginObstacle(ctx context.Context) (string, error) {
	client := r.job.Client
	_, err := client.ListShovelStatuses(ctx)
	if errors.Is(err, brokererr.ErrNotFound) {
		return "the Shovel plugin is not enabled; run `rabbitmq-plugins enable rabbitmq_shovel rabbitmq_shovel_management`, or remove --engine shovel", nil
	}
	if err == nil {
		_, err = client.ListShovels(ctx)
	}
	if errors.Is(err, brokererr.ErrForbidden) {
		return fmt.Sprintf("user %q needs the policymaker and monitoring tags to run a shovel; add them, or remove --engine shovel", client.User()), nil
	}
	return "", err
}

// planShovelExpiry scans the head of the source for per-message TTLs, which a shovel does not check.
func (r *forwardRun) planShovelExpiry(ctx context.Context, destination *routing.Destination) error {
	p := r.job.Plan
	if r.source.Count.Ready == 0 || p.IsOverridden(action.GuardShortTTL) || !destination.MayExpireMessages() {
		return nil
	}
	if r.router.IsAPIOnly {
		return r.planUnscannedExpiry(ctx, destination)
	}
	err := r.prescanSource(ctx, r.source, func(ctx context.Context, msg *message.Message) (move.Decision, error) {
		route := routing.Route{Destination: destination, Key: msg.RoutingKey}
		problem, err := r.router.CheckExpiry(ctx, msg, route)
		if problem != nil && r.park {
			problem.Text = "a shovel keeps their expiration property, so they may expire in the holding queue; remove --engine shovel"
		}
		return move.Decision{IsSelected: problem == nil && err == nil, Route: route, Problem: problem}, err
	})
	if err != nil {
		return err
	}
	r.planProblems()
	switch {
	case r.prescan.coversMove:
	case r.prescan.ScannedCount == 0:
		p.RecordGuard(action.GuardShortTTL,
			fmt.Sprintf("the messages of %s could not be scanned for an expiration property, and a shovel does not check it; remove --engine shovel", r.queue))
	default:
		p.AddNote("Only the first %s were checked for an expiration property; --engine client checks every message.", text.FormatPlural(r.prescan.ScannedCount,
			"message"))
	}
	return nil
}

// planUnscannedExpiry replaces the scan if there is no AMQP connection. A move restarts a per-message TTL,
// so it does harm only if the source would have dead-lettered an expired message and the destination drops it.
func (r *forwardRun) planUnscannedExpiry(ctx context.Context, destination *routing.Destination) error {
	hasRoute, err := r.router.HasDeadLetterRoute(ctx, destination)
	if err != nil {
		return err
	}
	r.job.Plan.AddNote("Without AMQP, the messages were not checked for an expiration property.")
	r.job.Plan.CheckGuard(action.GuardShortTTL, r.source.Settings.DeadLetterExchange != nil && !hasRoute,
		"the messages of %s cannot be scanned for an expiration property without AMQP, and %s would drop an expired one instead of dead-lettering it; "+
			"start its consumers, or give it a dead-letter route", r.queue, destination.Name)
	return nil
}

// WorksWithoutAMQP implements action.APIChange.
func (r *forwardRun) WorksWithoutAMQP() bool { return r.engine == engineShovel }

// computeShovelCount returns the lowest of readyCount, --limit, and the count of a saved or confirmed plan.
func (r *forwardRun) computeShovelCount(readyCount int64) int64 {
	count := min(readyCount, cmp.Or(r.effectiveLimit(), readyCount))
	if confirmed := r.job.ConfirmedPlan; confirmed != nil && confirmed.Messages != nil {
		return min(count, *confirmed.Messages)
	}
	return count
}

func (r *forwardRun) applyShovel(ctx context.Context, o *action.Outcome) error {
	if r.isApprovedEmpty() {
		o.Summary = "There were no messages to move."
		return nil
	}
	o.Summary = "No messages were moved."
	run, err := r.prepareShovelRun(ctx)
	if err != nil {
		return err
	}
	o.Remaining = new(int64(run.initial.source.Ready))
	if run.plannedCount == 0 && !r.follow {
		o.Reconciled = new(true)
		return nil
	}
	if err := run.prepareExchange(ctx); err != nil {
		return err
	}
	isCreated, runErr := run.runShovel(ctx)
	if run.protocol == protocolLocal && (!isCreated || errors.Is(runErr, errShovelNotStarted)) && ctx.Err() == nil {
		// A local shovel logs in without a password, which an external authentication backend refuses.
		o.Notes = append(o.Notes, fmt.Sprintf("The broker did not start a local shovel (%v), so AMQP 0-9-1 was used.", runErr))
		run.protocol = protocolAMQP091
		debuglog.IgnoreError("delete the local shovel", run.deleteShovel(ctx))
		isCreated, runErr = run.runShovel(ctx)
	}
	if !isCreated {
		return runErr
	}
	deleteErr := run.deleteShovel(ctx)
	if deleteErr != nil {
		o.CreatedResources = append(o.CreatedResources, NewShovelResource(r.job.ID))
	}
	result, countErr := run.measureResult(ctx)
	run.describeResult(result, o)
	if runErr == nil && countErr == nil {
		runErr = run.checkCompletion(result)
	}
	return errors.Join(runErr, deleteErr, countErr)
}
