package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// QuarantineOperation is the quarantine command.
var QuarantineOperation = &operation.Operation{
	Use:     "quarantine QUEUE",
	Summary: "Move a message that the consumers keep requeueing to a holding queue, while they run",
	Help: `Consumes ahead of the queue's consumers, about a second at a time, and passes on every message
that it does not take. Without --where it takes a message that the consumers have requeued
repeatedly, and by itself. With --where it takes each matching message that it sees, ready or
requeued. --for and --limit end it, and undo returns the messages.`,
	Example: `spillway quarantine orders --dry-run
spillway quarantine orders --limit 1 --yes
spillway quarantine orders --where 'body.total == nil' --for 2m`,
	IsAction: true,
	New: func() operation.Request {
		return &quarantineOptions{forwardOptions{park: true, follow: true, followDuration: defaultQuarantineDuration}}
	},
}

const defaultQuarantineDuration = 30 * time.Second

// quarantineOptions are those of `forward --park --follow`, of which a few are flags.
type quarantineOptions struct{ forwardOptions }

// quarantineRun is a `forward --park` whose source intercepts requeued messages.
type quarantineRun struct {
	forwardRun
	// preview is nil until the plan has watched the queue.
	preview *messageSamples
}

func (o *quarantineOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "queue whose consumers requeue a message")
	operation.DurationFlag(f, &o.followDuration, "for", "how long to watch the queue")
	o.bindSelectionFlags(f, "stop after this many messages")
	o.ActionFlags.Bind(f)
}

func (o *quarantineOptions) ValidateFlags() error {
	if o.followDuration == 0 {
		return errors.New("--for is 0, so no message would be seen; give a duration, as in --for 30s")
	}
	return nil
}

func (o *quarantineOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run := &quarantineRun{forwardRun: forwardRun{forwardOptions: &o.forwardOptions, moveRun: moveRun{flags: &o.MoveAction, env: env}}}
	return o.ExecuteAction(ctx, env, o.queue, action.MessagesLock, run)
}

func (r *quarantineRun) newInterceptor(ctx context.Context) *queuesource.Interceptor {
	return &queuesource.Interceptor{Queue: r.source, Control: r.job.Control, RequiresReturns: r.Where == nil, StopsAtOutage: r.limit == 0,
		Matches: func(m *message.Message) bool { return r.matchesFilter(m, newFailureResolver(ctx, r.router, m)) }}
}

func (r *quarantineRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) error {
	if err := r.declareHoldingQueue(ctx); err != nil {
		o.Summary = "No messages were quarantined."
		return err
	}
	interceptor, taken := r.newInterceptor(ctx), &messageSamples{}
	selectAndSample := func(ctx context.Context, m *message.Message) (move.Decision, error) {
		decision, err := r.selectMessage(ctx, m)
		if decision.IsSelected {
			taken.addMessage(m)
		}
		return decision, err
	}
	controller := ratecontrol.NewController(r.buildRateLimit(false), job.Control, r.router, nil)
	err := r.runMove(ctx, move.Move{Source: interceptor, Select: selectAndSample, Follow: r.followDuration}, controller, o, "Quarantined")
	r.deleteEmptyHoldingQueues(ctx, o)
	o.Skipped, o.Rewritten = o.Skipped+interceptor.RequeuedCount+interceptor.RepublishedCount, interceptor.RepublishedCount
	r.describeQuarantine(o, taken, err)
	return cmp.Or(err, summarizeProblems(o.Problems))
}

func (r *quarantineRun) describeQuarantine(o *action.Outcome, taken *messageSamples, moveErr error) {
	if o.Moved > 0 {
		var names []string
		for _, sample := range taken.samples[:min(int64(len(taken.samples)), o.Moved)] {
			names = append(names, sample.FormatName())
		}
		if omittedCount := o.Moved - int64(len(names)); omittedCount > 0 {
			names = append(names, text.FormatCount(omittedCount)+" more")
		}
		o.Notes = append(o.Notes, fmt.Sprintf("Taken: %s. `%s` shows them.",
			text.FormatList(names, len(names)), r.job.FormatCommand("peek", r.destinations[0])))
		return
	}
	if moveErr != nil || len(o.Problems) > 0 {
		return
	}
	o.Summary = fmt.Sprintf("Nothing was quarantined: no %s were seen in %s.", r.describeSelection(), text.FormatDuration(r.followDuration))
	o.Notes = append(o.Notes, fmt.Sprintf("A consumer that holds a message without requeueing it is not affected; `%s` lists those.",
		r.job.FormatCommand("consumers", r.queue)))
}

// describeSelection returns the phrase for the messages to take.
func (r *quarantineRun) describeSelection() string {
	if r.Where != nil {
		return "messages where " + r.Where.Source
	}
	return "repeatedly requeued messages"
}
