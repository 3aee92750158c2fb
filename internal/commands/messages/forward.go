package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
)

// ForwardOperation is the forward command.
var ForwardOperation = &operation.Operation{
	Use:     "forward QUEUE",
	Summary: "Move messages to another queue, to shards, to another cluster, or to a holding queue",
	Help: `Moves the messages that are in the queue now. With --follow --for, it also moves those that
arrive in that time. Messages keep their routing keys. Only --park creates a destination queue.
A destination with max-length or max-length-bytes receives no more than its limit allows.`,
	Example: `spillway forward orders --park --where 'priority < 5'
spillway forward orders --to orders.0 --to orders.1 --key headers.customer
spillway forward orders --to orders --to-context standby --follow --for 30m`,
	IsAction: true,
	New:      func() operation.Request { return &forwardOptions{} },
}

// The values of --engine.
const (
	engineClient = "client"
	engineShovel = "shovel"
)

type forwardOptions struct {
	MoveAction
	queue                   string
	to                      []string
	key                     *expression.Program
	park, follow            bool
	followDuration          time.Duration
	toURL, toAPI, toContext string
	engine                  string
}

// forwardRun is the state of one forward command.
type forwardRun struct {
	*forwardOptions
	moveRun
	source *queuesource.Queue
	// destinations are the queues of --to, or the holding queue.
	destinations []string
	// remote is nil unless --to-url or --to-context is given.
	remote *action.Environment
}

func (o *forwardOptions) Bind(f *pflag.FlagSet) {
	operation.QueueFlag(f, &o.queue, "queue", "source queue")
	f.Var(&operation.ListValue{TypeName: operation.QueueKind, Target: &o.to, ValidateItem: operation.ValidateQueueName}, "to",
		"destination queue; repeat it, with --key, to shard")
	operation.ExpressionFlag(f, &o.key, "key", expression.Compile, message.VariableTypes,
		"expression for the shard key; messages with the same key keep their order")
	f.BoolVar(&o.park, "park", false, "move the messages to a new holding queue")
	f.BoolVar(&o.follow, "follow", false, "also forward new messages as they arrive")
	operation.DurationFlag(f, &o.followDuration, "for", "duration of --follow")
	operation.TextFlag(f, &o.toURL, "to-url", "URL", "AMQP URL of the destination cluster")
	operation.TextFlag(f, &o.toAPI, "to-api", "URL", "management API URL of the destination cluster, if it is not on the default port")
	operation.TextFlag(f, &o.toContext, "to-context", "NAME", "context of the destination cluster")
	operation.ChoiceFlag(f, &o.engine, "engine", "what moves the messages: this process, or the cluster's Shovel plugin", engineClient, engineShovel)
	o.bindEditFlag(f)
	o.BindMoveFlags(f, "unlimited")
}

func (o *forwardOptions) isRemote() bool { return o.toURL != "" || o.toContext != "" }

func (o *forwardOptions) ValidateFlags() error {
	switch {
	case o.park == (len(o.to) > 0):
		return errors.New("exactly one kind of destination is required; use either --to QUEUE or --park")
	case len(o.to) > 1 && o.key == nil:
		return errors.New("more than one --to requires a shard key; add --key, as in --key headers.customer")
	case len(slices.Compact(slices.Sorted(slices.Values(o.to)))) < len(o.to):
		return errors.New("--to names a queue twice; name each shard once")
	case o.key != nil && o.park:
		return errors.New("--key cannot be used with --park, which has one destination; remove one of the two flags")
	case o.follow != (o.followDuration > 0):
		return errors.New("--follow and --for require each other; give both, as in --follow --for 30m")
	case o.toURL != "" && o.toContext != "" || o.toAPI != "" && o.toURL == "":
		return errors.New("the flags for the destination cluster conflict; use either --to-url, optionally with --to-api, or --to-context")
	case o.isRemote() && o.park:
		return errors.New("--park cannot move messages to another cluster; use --to QUEUE")
	}
	return nil
}

func (o *forwardOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	run := &forwardRun{forwardOptions: o, destinations: o.to, moveRun: moveRun{flags: &o.MoveAction, env: env, needsConsumers: env.Link.Undoes != ""}}
	run.usesShovel = o.engine == engineShovel
	if o.isRemote() {
		remote, err := env.ResolveRemoteEnvironment(ctx, o.toContext, config.Context{URL: app.SplitURLs(o.toURL), API: app.SplitURLs(o.toAPI)})
		if err != nil {
			return nil, err
		}
		run.remote, run.router = remote, routing.NewRouter(remote.Client, o.Allow)
		defer run.router.Close()
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		remote.Client.Tokens.WatchExpiry(ctx, func(cause error) { cancel(fmt.Errorf("for the destination cluster, %w", cause)) })
	}
	return o.ExecuteAction(ctx, env, o.queue, action.MessagesLock, run)
}

func (r *forwardRun) selectMessage(ctx context.Context, m *message.Message) (move.Decision, error) {
	failure := newFailureResolver(ctx, r.job.Router(), m)
	if r.wasMovedByThisJob(m) || !r.matchesFilter(m, failure) {
		return move.Decision{}, nil
	}
	to := r.destinations[0]
	if r.key != nil {
		key, err := r.key.Eval(m.BuildVariables(r.key.UsedNames, failure))
		if err != nil || key == nil {
			slog.Debug("a message has no shard key", "message_id", m.MessageId, "has_error", err != nil) // The error may quote the body.
			return move.Decision{Problem: &routing.Problem{Code: routing.ProblemNoShardKey,
				Text: fmt.Sprintf("%s is nil or cannot be evaluated for them; add a default value, as in --key '%s ?? message_id'", r.key.Source, r.key.Source)}}, nil
		}
		to = selectShard(expression.Format(key), r.destinations)
	}
	outgoing := r.copyWithActionID(m)
	if r.park {
		outgoing.Park()
	} else {
		outgoing.Unpark()
	}
	return r.routeToQueue(ctx, m, outgoing, to, "")
}

func (r *forwardRun) Apply(ctx context.Context, job *action.Job, o *action.Outcome) (err error) {
	verb := "Forwarded"
	if r.park {
		verb = "Parked"
		if err := r.declareHoldingQueue(ctx); err != nil {
			o.Summary = "No messages were parked."
			return err
		}
	}
	if r.engine == engineShovel {
		err = r.applyShovel(ctx, o)
	} else {
		controller := ratecontrol.NewController(r.buildRateLimit(false), job.Control, r.router, nil)
		err = r.runMove(ctx, move.Move{Source: &queuesource.Source{Queue: r.source}, Select: r.selectMessage, Follow: r.followDuration}, controller, o, verb)
	}
	r.deleteEmptyHoldingQueues(ctx, o)
	return cmp.Or(err, summarizeProblems(o.Problems))
}

// deleteEmptyHoldingQueues deletes a holding queue that this action has declared or drained, and lists it in o if it stays.
func (r *forwardRun) deleteEmptyHoldingQueues(ctx context.Context, o *action.Outcome) {
	for _, queue := range []string{r.queue, r.destinations[0]} {
		if IsHoldingQueue(queue) && (queue == r.queue || r.park) && !deleteHoldingIfEmpty(ctx, r.job, queue, o) {
			o.CreatedResources = append(o.CreatedResources, NewHoldingResource(queue))
		}
	}
}

// DestinationEnvironment returns the destination cluster, so that its protections apply, or nil for a local move.
func (r *forwardRun) DestinationEnvironment() *action.Environment { return r.remote }
