package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
)

// ReplayOperation is the replay command.
var ReplayOperation = &operation.Operation{
	Use:     "replay QUEUE",
	Summary: "Move dead-lettered messages back to the queues where they failed",
	Help: `Finds each message's origin in x-death, or where Spring AMQP, MassTransit, NServiceBus, Rebus,
rascal, Symfony, EasyNetQ or Sneakers records it. It resets retry counts, also those of Celery and
Dramatiq, and unwraps the original message from an EasyNetQ or Sneakers error envelope.
Only the origin queue receives it, with its routing key. Without --rate, it sends a few canary
messages first, then adapts the rate to the consumers. A circuit breaker stops the replay if the
messages fail again.`,
	Example: `spillway replay orders.dlq --dry-run
spillway replay orders.dlq --rate 100 --reason 'payment API is back' --yes
spillway replay orders.dlq --where 'headers.tenant == "t1"' --limit 500
spillway replay orders.dlq --edit 'body.total=float(body.total)' --dry-run`,
	IsAction: true,
	New:      func() operation.Request { return &replayOptions{} },
}

// maxReplayCount is the number of replays after which a message stays in its queue, since it is unlikely to succeed.
const maxReplayCount = 5

// backgroundSampleCount is the number of recent samples from which the background dead-letter rate is taken.
const backgroundSampleCount = 3

type replayOptions struct {
	MoveAction
	queue, to string
}

// replayRun is the state of one replay command.
type replayRun struct {
	*replayOptions
	moveRun
	source *queuesource.Queue
}

func (o *replayOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "the dead-letter queue")
	operation.QueueFlag(f, &o.to, "to", "publish every message to this queue instead of its origin")
	o.bindEditFlag(f)
	o.BindMoveFlags(f, "adaptive")
}

func (o *replayOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run := &replayRun{replayOptions: o, moveRun: moveRun{flags: &o.MoveAction, env: env}}
	return o.ExecuteAction(ctx, env, o.queue, action.MessagesLock, run)
}

// resolveFailure returns the failure of m with its origin queue, or with the problem that leaves the queue unknown.
func (r *replayRun) resolveFailure(ctx context.Context, m *message.Message) (message.Failure, *routing.Problem, error) {
	failure, err := m.ParseFailure()
	if errors.Is(err, message.ErrInvalidEnvelope) {
		return failure, newFrameworkProblem(err), nil
	}
	if err != nil {
		code := routing.ProblemOriginMalformed
		if errors.Is(err, message.ErrNoOrigin) {
			code = routing.ProblemOriginUnknown
		}
		return failure, &routing.Problem{Code: code, Text: err.Error() + "; name a queue with --to"}, nil
	}
	var problem *routing.Problem
	if failure.Queue == "" {
		failure.Queue, problem, err = r.router.ResolveOrigin(ctx, failure)
	}
	return failure, problem, err
}

func newFrameworkProblem(err error) *routing.Problem {
	return &routing.Problem{Code: routing.ProblemFrameworkState, Subject: err.Error(), Text: err.Error() + "; `spillway forward` moves them unchanged"}
}

func (r *replayRun) selectMessage(ctx context.Context, fetched *message.Message) (move.Decision, error) {
	m := fetched.UnwrapEnvelope()
	failure, problem, err := r.resolveFailure(ctx, m)
	if err != nil {
		return move.Decision{}, err
	}
	to := failure.Queue
	if r.to != "" && (problem == nil || problem.Code != routing.ProblemFrameworkState) {
		to, problem = r.to, nil
	}
	switch {
	case r.wasMovedByThisJob(m) || !r.matchesFilter(m, func() message.Failure { return failure }):
		return move.Decision{}, nil
	case problem != nil:
		return move.Decision{Problem: problem}, nil
	case to == r.queue:
		return move.Decision{Problem: &routing.Problem{Code: routing.ProblemOriginIsSource,
			Text: "their origin is the queue that is being replayed; name another queue with --to"}}, nil
	case m.ReplayCount() >= maxReplayCount && !r.job.Plan.IsOverridden(action.GuardReplayLoop):
		return move.Decision{Problem: &routing.Problem{Code: routing.ProblemReplayLimit, Guard: action.GuardReplayLoop,
			Text: fmt.Sprintf("they have been replayed %d times, and failed each time", maxReplayCount)}}, nil
	}
	outgoing := r.copyWithActionID(m)
	outgoing.Unpark()
	if err := outgoing.PrepareForReplay(failure); err != nil {
		return move.Decision{Problem: newFrameworkProblem(err)}, nil
	}
	decision, err := r.routeToQueue(ctx, m, outgoing, to, failure.Queue)
	decision.MessageID, decision.CorrelationID = cmp.Or(m.MessageId, failure.TaskID), m.CorrelationId
	return decision, err
}

func (r *replayRun) Plan(ctx context.Context, job *action.Job) error {
	r.job, r.router, r.needsConsumers = job, job.Router(), true
	p := job.Plan
	p.NoUndo = "A replay cannot be undone."
	source, err := r.prepareSource(ctx)
	if err != nil {
		return err
	}
	r.source = source
	if p.CheckGuard(action.GuardDestination, r.to == r.queue, "--to names the queue that is being replayed; name another queue").IsRefused() {
		return nil
	}
	if err := r.planAlarm(ctx); err != nil {
		return err
	}
	if err := r.prescanSource(ctx, r.source, r.selectMessage); err != nil {
		return err
	}
	if err := r.planAMQP10(ctx, r.source); err != nil {
		return err
	}
	target := "their origin queues"
	counts := r.prescan.predictCounts()
	if r.to != "" {
		target, counts = r.to, map[string]int64{r.to: cmp.Or(counts[r.to], unknownCount)}
	}
	p.Summary = fmt.Sprintf("replay %s from %s to %s", r.planCount(int64(r.source.Count.Ready)), r.queue, target)
	if !r.prescan.coversMove {
		p.AddNote("The listed destinations are those of the first messages. The same guards are checked for any other before its first message.")
	}
	r.planRate(r.buildRateLimit(true))
	r.planUnselected(ctx, r.source)
	err = r.planDestinations(ctx, counts)
	r.planEdits()
	r.planProblems()
	return err
}

func (r *replayRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) error {
	source := &queuesource.Source{Queue: r.source}
	var breaker *ratecontrol.CircuitBreakerConfig
	if !job.Plan.IsOverridden(action.GuardBounces) {
		breaker = &ratecontrol.CircuitBreakerConfig{ActionID: job.ID, Source: source, BackgroundRate: r.fetchBackgroundRate(ctx)}
	}
	controller := ratecontrol.NewController(r.buildRateLimit(true), job.Control, r.router, breaker)
	return r.runMove(ctx, move.Move{Source: source, Select: r.selectMessage}, controller, o, "Replayed")
}

// fetchBackgroundRate returns the rate at which messages arrive in the source without the replay, or 0 if it is unknown.
// It uses the lowest recent sample, because the rate of a queue that has just been filled does not last.
func (r *replayRun) fetchBackgroundRate(ctx context.Context) float64 {
	observed := r.job.ObserveOnce(ctx, r.queue)
	if observed.Queue == nil {
		return 0
	}
	points := observed.Queue.Points()
	if len(points) < backgroundSampleCount {
		return 0
	}
	lowestRate := math.Inf(1)
	for _, point := range points[len(points)-backgroundSampleCount:] {
		lowestRate = min(lowestRate, point.In)
	}
	return lowestRate
}
