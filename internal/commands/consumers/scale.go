package consumers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxInstances rejects an implausible N.
	maxInstances = 100_000
	// maxScaleFactor limits one step, because more instances can overload the consumers' downstream services.
	maxScaleFactor = 2
)

// ScaleOperation is the scale command.
var ScaleOperation = &operation.Operation{
	Use:     "scale QUEUE N",
	Summary: "Change the number of consumer instances with the configured scale_command",
	Help: `Runs the queue's scale_command, waits for the broker to show N instances, and reports whether
the completion rate increased. Each connection that consumes from the queue counts as one instance.`,
	Example:  `spillway scale orders 8`,
	IsAction: true,
	New:      func() operation.Request { return &scaleOptions{} },
}

type scaleOptions struct {
	consumerOptions
	instanceCount int64
}

func (o *scaleOptions) Bind(flags *pflag.FlagSet) {
	operation.CountFlag(flags, &o.instanceCount, "n", 0, maxInstances, "number of instances to run")
	o.consumerOptions.Bind(flags)
}

func (o *scaleOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.ExecuteAction(ctx, env, o.queue, action.ConsumersLock, &scaleAction{options: o, consumerAction: consumerAction{queue: o.queue}})
}

// scaleAction is the state of one run of scale.
type scaleAction struct {
	consumerAction
	options *scaleOptions
}

func (a *scaleAction) Plan(ctx context.Context, job *action.Job) error {
	if err := a.startPlan(ctx, job); err != nil {
		return err
	}
	plan, settings := job.Plan, job.Config.QueueSettings(a.queue)
	current, target := int64(countInstances(a.consumers)), a.options.instanceCount
	plan.Summary = fmt.Sprintf("scale the consumers of %s from %s to %d", a.queue, text.FormatPlural(current, "instance"), target)
	plan.Undo = [][]string{diagnose.BuildArgv("scale", []string{a.queue, strconv.FormatInt(current, 10)})}
	plan.CheckGuard(action.GuardDriver, len(settings.ScaleCommand) == 0,
		"queue %q has no scale_command; set one in the config, such as a script that runs kubectl scale", a.queue)
	if job.Undoes != "" {
		return nil // an undo restores a count that was running before, so the remaining guards do not apply
	}
	maxTarget := maxScaleFactor * max(current, 1)
	plan.CheckGuard(action.GuardScaleStep, target > maxTarget,
		"scaling to %d more than doubles the instances, which can overload their downstream services; scale to %d, then run `spillway diagnose`",
		target, maxTarget)
	plan.CheckGuard(action.GuardScaleStep, target == 0 && current > 0, "scaling to 0 stops every consumer of queue %q; scale to 1 or more", a.queue)
	if target > current && current > 0 {
		plan.RecordGuard(action.GuardScaleFutile, a.explainIneffectiveScaling(float64(settings.Budget)))
	}
	return nil
}

// explainIneffectiveScaling returns why more instances would not increase throughput, or "" if they might.
// budget is the queue's maximum rate in messages per second, or 0 for none.
func (a *scaleAction) explainIneffectiveScaling(budget float64) string {
	verdict := a.observation.Verdict
	switch {
	case a.observation.Queue.SingleActive:
		return fmt.Sprintf("queue %q has a single active consumer, so additional consumers would be idle; shard it with `forward --key`", a.queue)
	case slices.Contains(diagnose.FutileScaleCauses, verdict.Cause):
		return fmt.Sprintf("queue %q is %s, so additional consumers would only add failures; fix that cause first", a.queue, diagnosis.FormatHeadline(verdict))
	case budget > 0 && verdict.OutRate != nil && *verdict.OutRate >= diagnose.BudgetSaturation*budget:
		return fmt.Sprintf("queue %q completes %s, and its downstream budget is %s; park the messages that can wait",
			a.queue, text.FormatRate(*verdict.OutRate), text.FormatRate(budget))
	}
	return ""
}

// countInstances counts distinct connections. A consumer whose connection is not listed yet counts as one.
func countInstances(consumers []management.Consumer) int {
	instances := map[string]bool{}
	for _, consumer := range consumers {
		instances[cmp.Or(consumer.Channel.Connection, consumer.Tag)] = true
	}
	return len(instances)
}

// hasInstanceCount reports whether consumers are target instances. The broker lists a consumer immediately
// and its connection some seconds later, so a matching consumer count is also accepted.
func hasInstanceCount(consumers []management.Consumer, target, consumersPerInstance int) bool {
	hasUnlistedConnection := slices.ContainsFunc(consumers, func(c management.Consumer) bool { return c.Channel.Connection == "" })
	return len(consumers) == target*consumersPerInstance || !hasUnlistedConnection && countInstances(consumers) == target
}

func (a *scaleAction) Apply(ctx context.Context, job *action.Job, outcome *action.Outcome) error {
	before, target := countInstances(a.consumers), int(a.options.instanceCount)
	outcome.Consumers = &action.ConsumerEffect{Before: before, After: before, Unchanged: []string{}}
	outcome.Summary = fmt.Sprintf("%s still has %s.", a.queue, text.FormatPlural(before, "instance"))
	command := job.Config.QueueSettings(a.queue).ScaleCommand
	if err := a.runConfiguredCommand(ctx, "scale_command", command, fmt.Sprintf("SPILLWAY_REPLICAS=%d", target), a.options.Timeout); err != nil {
		return err
	}
	consumersPerInstance := max(1, len(a.consumers)/max(before, 1))
	consumers, isReached := a.waitForConsumers(ctx, text.FormatPlural(target, "instance"), a.options.Timeout, func(current []management.Consumer) bool {
		return hasInstanceCount(current, target, consumersPerInstance)
	})
	after := countInstances(consumers)
	if isReached {
		after = target
	}
	outcome.Consumers.After, outcome.Consumers.Changed = after, max(after-before, before-after)
	outcome.Summary = fmt.Sprintf("%s went from %s to %d, with %s.",
		a.queue, text.FormatPlural(before, "instance"), after, text.FormatPlural(len(consumers), "consumer"))
	if !isReached {
		return fmt.Errorf("the broker shows %d of the %s of queue %q; if they start slowly, increase --timeout",
			after, text.FormatPlural(target, "instance"), a.queue)
	}
	if target > 0 {
		a.measureEffect(ctx, outcome, a.options.observeTimeout)
	}
	return nil
}
