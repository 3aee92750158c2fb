package consumers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// noAckThreshold is the time without an ack after which a channel with unacked messages counts as stuck.
	noAckThreshold = 20 * time.Second
	// channelSampleInterval is the finest resolution of the broker's channel statistics.
	channelSampleInterval = 5 * time.Second
	// ackPollInterval is the time between two fetches of the queue's ack counter after a kick.
	ackPollInterval = 500 * time.Millisecond
)

// KickOperation is the kick command.
var KickOperation = &operation.Operation{
	Use:     "kick QUEUE",
	Summary: "Close the connections of stuck consumers",
	Help: `Closes only the connections that have unacked messages and send no acks, so that the broker
requeues those messages. On a single-active-consumer queue that has no active consumer, it closes
the connections of all the consumers. With --connection it closes the named connections instead.
It succeeds when completions resume.`,
	Example: `spillway kick orders --reason 'deadlocked on the database'
spillway kick orders --connection worker-3`,
	IsAction: true,
	New:      func() operation.Request { return &kickOptions{} },
}

type kickOptions struct {
	consumerOptions
	connections []string
}

func (o *kickOptions) Bind(flags *pflag.FlagSet) {
	flags.Var(&operation.ListValue{TypeName: "NAME", Target: &o.connections, ValidateItem: validateConnectionName},
		"connection", "close this connection, by the client's connection_name or the broker's name for it; may be repeated")
	o.consumerOptions.Bind(flags)
}

func validateConnectionName(name string) error {
	if name == "" {
		return errors.New("the name is empty; `spillway consumers QUEUE` lists the connections")
	}
	return nil
}

func (o *kickOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.ExecuteAction(ctx, env, o.queue, action.ConsumersLock, &kickAction{options: o, consumerAction: consumerAction{queue: o.queue}})
}

// kickAction is the state of one run of kick.
type kickAction struct {
	consumerAction
	options *kickOptions
	// selectedConnections maps the address of each connection to close to its display name.
	selectedConnections map[string]string
}

func (a *kickAction) isSelected(consumer management.Consumer) bool {
	return a.selectedConnections[consumer.Channel.Connection] != ""
}

// isClosingIdleConsumers reports whether --connection names consumers of an empty queue, so that no job is interrupted and no ack is due.
func (a *kickAction) isClosingIdleConsumers() bool {
	depth := a.observation.Verdict.Depth()
	return len(a.options.connections) > 0 && depth != nil && *depth == 0
}

func (a *kickAction) Plan(ctx context.Context, job *action.Job) error {
	if err := a.startPlan(ctx, job); err != nil {
		return err
	}
	plan, user := job.Plan, job.Client.User()
	plan.NoUndo = "A kick cannot be undone; the applications must reconnect by themselves."
	tags, err := job.Client.FetchUserTags(ctx)
	if err != nil {
		return err
	}
	hasOtherUser := slices.ContainsFunc(a.consumers, func(c management.Consumer) bool { return c.Channel.User != user && c.Channel.User != "" })
	if plan.CheckGuard(action.GuardDriver, hasOtherUser && !slices.Contains(tags, "administrator"),
		"closing another user's connection requires the administrator tag, which user %q does not have; restart the consumers instead", user).IsRefused() {
		return nil
	}
	stuck, hasAckingChannel, err := a.fetchStuckConnections(ctx)
	if err != nil {
		return err
	}
	if len(a.options.connections) > 0 {
		stuck = a.selectNamedConnections(stuck)
		if stuck == nil {
			return nil
		}
	}
	if a.selectedConnections != nil { // after a prompt, keep only the connections that the operator confirmed
		maps.DeleteFunc(stuck, func(name, _ string) bool { return a.selectedConnections[name] == "" })
		if len(stuck) == 0 {
			plan.CheckGuard(action.GuardDriver, true, "the confirmed connections have closed or resumed; run `spillway consumers` again")
			return nil
		}
	}
	a.selectedConnections = stuck
	if plan.CheckGuard(action.GuardDriver, len(stuck) == 0, "no connection has held messages of queue %q for %s without an ack; run `spillway consumers`",
		a.queue, text.FormatDuration(noAckThreshold)).IsRefused() {
		return nil
	}
	plan.Summary = fmt.Sprintf("close %s %s: %s", text.FormatPlural(len(stuck), "connection"), a.describeSelection(),
		text.FormatList(slices.Sorted(maps.Values(stuck)), maxListedConsumers))
	cause := a.observation.Verdict.Cause
	if cause == diagnose.ConsumerTimeout {
		plan.CheckGuard(action.GuardNotStuck, true,
			"the jobs of queue %q exceed the consumer timeout, and a kick would restart them; increase consumer-timeout or shorten the jobs", a.queue)
	} else {
		isStuckCause := cause == diagnose.HungConsumers || cause == diagnose.SomeConsumersHung || cause == diagnose.NoActiveConsumer
		plan.CheckGuard(action.GuardNotStuck, !isStuckCause && !hasAckingChannel && !a.isClosingIdleConsumers(),
			"queue %q is not stalled by hung consumers, so they may be processing long jobs; check the consumers' logs", a.queue)
	}
	if err := a.planRedeliveries(ctx); err != nil {
		return err
	}
	return a.planAffectedQueues(ctx)
}

// planRedeliveries adds the number of messages that the broker will requeue to the plan.
func (a *kickAction) planRedeliveries(ctx context.Context) error {
	client, plan := a.job.Client, a.job.Plan
	channels, err := client.ListChannels(ctx, client.Vhost)
	if err != nil {
		return err
	}
	var unackedCount int64
	for _, channel := range channels {
		if a.selectedConnections[channel.Connection.Name] != "" {
			unackedCount += channel.Unacked
		}
	}
	plan.AddNote("%s will be redelivered.", text.FormatPlural(unackedCount, "message"))
	if a.observation.Queue.DeliveryLimit != nil {
		plan.AddNote("That increments each message's delivery count (delivery-limit=%d).", *a.observation.Queue.DeliveryLimit)
	}
	return nil
}

// planAffectedQueues lists the other queues that the connections consume from,
// and refuses if closing the connections would delete a queue that has messages.
func (a *kickAction) planAffectedQueues(ctx context.Context) error {
	client, plan := a.job.Client, a.job.Plan
	consumers, err := client.ListConsumers(ctx)
	if err != nil {
		return err
	}
	affectedQueues, hasRemainingConsumer := map[string]bool{a.queue: true}, map[string]bool{}
	for _, consumer := range consumers {
		if !a.isSelected(consumer) {
			hasRemainingConsumer[consumer.Queue.Name] = true
		} else if !strings.HasPrefix(consumer.Queue.Name, endpoint.Prefix) {
			affectedQueues[consumer.Queue.Name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(affectedQueues)) {
		if name != a.queue {
			plan.AddNote("These connections also consume from %s.", name)
		}
		queue, err := client.FetchQueueDepth(ctx, name)
		debuglog.IgnoreError("fetch depth of affected queue", err)
		if err == nil && (queue.Exclusive || queue.AutoDelete && !hasRemainingConsumer[name]) {
			depth := queue.Ready.Value + queue.Unacked.Value
			plan.CheckGuard(action.GuardTemporaryDestination, depth > 0,
				"queue %q is exclusive or auto-delete, and would be deleted with its %s when these connections close; park the messages first",
				name, text.FormatPlural(depth, "message"))
		}
	}
	return nil
}

func (a *kickAction) Apply(ctx context.Context, job *action.Job, outcome *action.Outcome) error {
	effect := &action.ConsumerEffect{Before: len(a.consumers), Unchanged: []string{}, RateBefore: a.observation.Verdict.OutRate}
	outcome.Consumers, outcome.Summary = effect, "No connection was closed."
	before, err := job.Client.FetchQueue(ctx, a.queue)
	if err != nil {
		return err
	}
	consumers := a.consumers
	closeErr := a.closeConnections(ctx)
	if closeErr == nil {
		consumers, _ = a.waitForConsumers(ctx, "that the connections are closed", a.options.Timeout, func(current []management.Consumer) bool {
			return !slices.ContainsFunc(current, a.isSelected)
		})
	}
	for name, displayName := range a.selectedConnections {
		if slices.ContainsFunc(consumers, func(c management.Consumer) bool { return c.Channel.Connection == name }) {
			effect.Unchanged = append(effect.Unchanged, displayName)
		}
	}
	effect.After, effect.Changed = len(consumers), len(a.selectedConnections)-len(effect.Unchanged)
	outcome.Summary = fmt.Sprintf("Closed %d of %s of %s.", effect.Changed, text.FormatPlural(len(a.selectedConnections), "connection"), a.queue)
	switch {
	case closeErr != nil:
		return closeErr
	case len(effect.Unchanged) > 0:
		return fmt.Errorf("the broker still shows %s; restart those consumers", text.FormatList(effect.Unchanged, maxListedConsumers))
	case a.options.observeTimeout == 0, a.isClosingIdleConsumers():
		return nil
	}
	return a.waitForAcks(ctx, outcome, before)
}

// closeConnections tries to close every selected connection, and returns the first error.
func (a *kickAction) closeConnections(ctx context.Context) (firstErr error) {
	for name := range a.selectedConnections {
		err := a.job.Client.CloseConnection(ctx, name, "closed by spillway kick "+a.job.ID+": its consumer was considered stuck")
		if firstErr == nil {
			firstErr = err
		} else {
			debuglog.IgnoreError("close connection", err)
		}
	}
	return firstErr
}

// waitForAcks polls the queue until its ack counter exceeds that of before, and stores the result in outcome.
func (a *kickAction) waitForAcks(ctx context.Context, outcome *action.Outcome, before management.Queue) error {
	a.job.Control.SetWaitReason("waiting for completions to resume")
	timeout := max(a.options.observeTimeout, a.options.Timeout)
	var consumerCount int
	hasResumed, err := wait.Until(ctx, ackPollInterval, timeout, func() (bool, error) {
		current, err := a.job.Client.FetchQueue(ctx, a.queue)
		debuglog.IgnoreError("fetch ack count", err)
		consumerCount = len(current.ConsumerDetails)
		return err == nil && current.Stats.Ack > before.Stats.Ack, nil
	})
	debuglog.IgnoreError("wait for acks", err)
	outcome.Consumers.Helped = &hasResumed
	if !hasResumed {
		return fmt.Errorf("completions have not resumed on queue %q within %s; check whether the consumers reconnected, and what blocks them",
			a.queue, text.FormatDuration(timeout))
	}
	outcome.Consumers.After = consumerCount
	outcome.Summary += fmt.Sprintf(" Completions have resumed, with %s.", text.FormatPlural(consumerCount, "consumer"))
	return nil
}
