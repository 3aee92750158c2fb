package messages

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

func (r *forwardRun) Plan(ctx context.Context, job *action.Job) error {
	r.job = job
	if r.remote == nil {
		r.router = job.Router()
	}
	source, err := r.prepareSource(ctx)
	if err != nil {
		return err
	}
	r.source = source
	target, err := r.resolveTarget(ctx)
	if err != nil {
		return err
	}
	// The alarm guard is recorded even if an earlier guard has refused the plan.
	refusal := job.Plan.FirstRefusal()
	alarmErr := r.planAlarm(ctx)
	if err := cmp.Or(refusal, alarmErr); err != nil {
		return err
	}
	if r.needsPrescan() {
		if err := r.prescanSource(ctx, r.source, r.selectMessage); err != nil {
			return err
		}
	}
	if err := r.planAMQP10(ctx, r.source); err != nil {
		return err
	}
	countPhrase := r.planCount(int64(r.source.Count.Ready))
	counts := r.predictDestinationCounts()
	r.planRate(r.buildRateLimit(false))
	r.planUnselected(ctx, r.source)
	if r.follow {
		countPhrase = strings.TrimSuffix(countPhrase, ",") + ", and all that arrive for " + text.FormatDuration(r.followDuration) + ","
		r.planFollow()
	}
	job.Plan.Summary = fmt.Sprintf("forward %s from %s to %s", countPhrase, r.queue, target)
	r.planSourceConsumers()
	if err := r.planDestinations(ctx, counts); err != nil {
		return err
	}
	r.planEdits()
	r.planProblems()
	r.planUndo(ctx)
	if r.engine == engineShovel {
		return r.planShovel(ctx)
	}
	r.planShovelHint(ctx)
	return nil
}

// needsPrescan reports whether a user will read what a scan finds. A scan of a quorum queue uses one delivery of each message.
func (o *forwardOptions) needsPrescan() bool {
	return o.engine == engineClient && (o.DryRun || o.hasEdits() || !o.Yes && (o.Where != nil || o.key != nil))
}

// predictDestinationCounts returns the number of messages for each destination, or unknownCount. Call it after planCount.
func (r *forwardRun) predictDestinationCounts() map[string]int64 {
	counts := map[string]int64{}
	for _, queue := range r.destinations {
		switch {
		case r.prescan != nil && r.prescan.coversMove:
			counts[queue] = r.prescan.countByDestination[queue]
		case r.Where == nil && r.key == nil:
			counts[queue] = *r.job.Plan.Messages
		default:
			counts[queue] = unknownCount
		}
	}
	return counts
}

// planFollow replaces the plan's message count with the limit, if any, and its duration with --for.
func (r *forwardRun) planFollow() {
	p := r.job.Plan
	p.Messages, p.Seconds = nil, new(r.followDuration.Seconds())
	if limit := r.effectiveLimit(); limit > 0 {
		p.Messages = &limit
		p.AddNote("The move ends early after %s.", text.FormatPlural(limit, "message"))
	}
}

// planSourceConsumers refuses to shard a queue that has consumers. For any other move it adds a note.
func (r *forwardRun) planSourceConsumers() {
	p, consumerCount := r.job.Plan, r.source.Count.Consumers
	consumers := text.FormatPlural(consumerCount, "consumer")
	if r.key != nil {
		p.CheckGuard(action.GuardLiveConsumers, consumerCount > 0,
			"%s still has %s, which would receive some messages of each key out of order; stop them first", r.queue, consumers)
	} else if consumerCount > 0 {
		p.AddNote("%s has %s, which will receive some of the messages first.", r.queue, consumers)
	}
}

// resolveTarget checks the destinations' cluster, or plans the holding queue. It returns the phrase for the plan's summary.
func (r *forwardRun) resolveTarget(ctx context.Context) (string, error) {
	if r.park {
		r.destinations = []string{buildHoldingQueueName(r.queue, r.job.ID)}
		return "a holding queue", r.planHoldingQueue(ctx)
	}
	target, isSameVhost := text.FormatList(r.destinations, maxListedNameCount), true
	if r.key != nil {
		target += ", by " + r.key.Source
	}
	if r.remote != nil {
		r.router.InvalidateCache()
		policySet, err := r.router.FetchPolicySet(ctx)
		if err != nil {
			return "", fmt.Errorf("cannot read the destination cluster: %w (for the destination, use --to-api instead of --api)", err)
		}
		target += fmt.Sprintf(" on %s, vhost %s", policySet.Cluster, r.remote.Client.Vhost)
		isSameVhost, err = r.job.ValidateRemoteCluster(ctx, r.remote, r.router)
		if err != nil {
			return "", err
		}
	}
	r.job.Plan.CheckGuard(action.GuardDestination, isSameVhost && slices.Contains(r.destinations, r.queue),
		"%s is both the source and a destination; name another destination", r.queue)
	return target, nil
}

// planUndo records the inverse commands, or the reason why there are none.
func (r *forwardRun) planUndo(ctx context.Context) {
	p := r.job.Plan
	switch {
	case r.park:
		p.Undo = [][]string{diagnose.BuildArgv("forward", r.destinations, "--to", r.queue)}
		p.CreatedResources = []audit.Resource{NewHoldingResource(r.destinations[0])}
	case r.remote != nil:
		policySet, err := r.router.FetchPolicySet(ctx) // resolveTarget has cached it.
		debuglog.IgnoreError("fetch the policies of the destination cluster", err)
		for i := range p.To {
			p.To[i].Cluster, p.To[i].Vhost = policySet.Cluster, r.remote.Client.Vhost
		}
		p.NoUndo = "Forward them back from the other cluster, with --where " + text.ShellJoin(r.buildMovedMessagesFilter()) + "."
	case r.engine == engineShovel:
		p.NoUndo = "A shovel does not add the action ID to the messages, so the move cannot be undone."
	default:
		for _, to := range r.destinations {
			p.Undo = append(p.Undo, diagnose.BuildArgv("forward", []string{to}, "--to", r.queue, "--where", r.buildMovedMessagesFilter()))
		}
	}
	if r.hasEdits() && len(p.Undo) > 0 {
		p.AddNote("Undo returns the messages with their edits. To revert those, restore the originals.")
	}
}
