package messages

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// RepublishOperation is the republish command.
var RepublishOperation = &operation.Operation{
	Use:     "republish QUEUE",
	Summary: "Publish a queue's messages back to it in order, to reset their delivery counts",
	Help: `Each scan of a quorum queue uses one delivery of the messages that it reads. When half of the
delivery limit is used, scans are refused until the queue is republished. Each message is acked
only after its copy is confirmed. TTLs restart, and messages that arrive meanwhile are interleaved.`,
	Example: `spillway republish orders.dlq --dry-run
spillway republish orders.dlq --rate 2000 --yes`,
	IsAction: true,
	New:      func() operation.Request { return &republishOptions{} },
}

type republishOptions struct {
	MoveAction
	queueName string
}

// republishRun is the state of one republish command.
type republishRun struct {
	*republishOptions
	moveRun
	queue *queuesource.Queue
}

func (o *republishOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queueName, "queue", "queue to republish")
	operation.RateFlag(f, &o.rate, "rate", `messages per second, or "unlimited" (default unlimited)`)
	o.ActionFlags.Bind(f)
}

func (o *republishOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run := &republishRun{republishOptions: o, moveRun: moveRun{flags: &o.MoveAction, env: env}}
	return o.ExecuteAction(ctx, env, o.queueName, action.MessagesLock, run)
}

func (r *republishRun) Plan(ctx context.Context, job *action.Job) (err error) {
	r.job, r.router = job, job.Router()
	p := job.Plan
	p.NoUndo = "The messages stay in the queue, so there is nothing to undo."
	if err := r.planAlarm(ctx); err != nil {
		return err
	}
	r.queue, err = job.PrepareSource(ctx)
	if err != nil {
		return err
	}
	readyCount, settings := int64(r.queue.Count.Ready), r.queue.Settings
	p.Summary = fmt.Sprintf("republish %s to the tail of %s, in order", r.planCount(readyCount), r.queueName)
	p.CheckGuard(action.GuardSavedPlan, *p.Messages < readyCount, "the queue has grown to %s, and a partial republish would reorder it; save a new plan",
		text.FormatPlural(readyCount, "message"))
	p.CheckGuard(action.GuardFullDestination, settings.MaxLength != nil && readyCount > *settings.MaxLength+1,
		"%s has more messages than its max-length, so it would refuse or drop the copies; raise the limit, or use `forward --park`", r.queueName)
	p.CheckGuard(action.GuardUnknownSetting, len(settings.UnknownKeys) > 0, "%s has %s, which Spillway does not know and which may drop the copies; "+
		"check its effect first", r.queueName, text.FormatList(settings.UnknownKeys, maxListedNameCount))
	r.planRate(r.buildRateLimit(false))
	if r.queue.Count.Consumers > 0 {
		p.AddNote("%s has %s, which will get some messages out of order.", r.queueName, text.FormatPlural(r.queue.Count.Consumers, "consumer"))
	}
	if settings.TTL != nil {
		p.AddNote("The TTL of %s restarts for every message.", text.FormatDuration(*settings.TTL))
	}
	return r.planAMQP10(ctx, r.queue)
}

func (r *republishRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) error {
	if r.isApprovedEmpty() {
		o.Summary = "There were no messages to republish."
		return nil
	}
	republish := action.NewRepublish(r.queue, job.Control, ratecontrol.NewController(r.buildRateLimit(false), job.Control, r.router, nil))
	result, err := republish.Run(ctx)
	err = reconcileOutcome(ctx, nil, result, err, o)
	o.Moved, o.Rewritten, o.Remaining, o.Duplicates = result.RepublishedCount, result.RepublishedCount, result.RemainingCount, result.MaxDuplicateCount
	o.Summary, o.Problems = action.DescribeRepublish(r.queueName, o.Moved), append(result.Problems, result.RetainProblems...)
	o.Notes = append(result.Notes, describeDuplicates(o)...)
	return cmp.Or(err, summarizeProblems(o.Problems))
}
