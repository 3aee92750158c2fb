package consumers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

// unlimitedPrefetch is the alias of a prefetch count of 0. Plans and audit records store it.
const unlimitedPrefetch = "unlimited"

// PrefetchOperation is the prefetch command.
var PrefetchOperation = &operation.Operation{
	Use:     "prefetch QUEUE N",
	Summary: "Change the consumers' prefetch count",
	Help: `Only a consumer can change its prefetch count, so this command uses the Go prefetch package, the queue's
prefetch_command, or a shovel's src-prefetch-count. It succeeds only when the broker shows the new value.`,
	Example:  `spillway prefetch orders 50 --for 30m`,
	IsAction: true,
	New:      func() operation.Request { return &prefetchOptions{} },
}

type prefetchOptions struct {
	consumerOptions
	count int64
	lease time.Duration // 0 makes the change permanent
}

func (o *prefetchOptions) Bind(flags *pflag.FlagSet) {
	flags.Var(&operation.ScalarValue{TypeName: "N", Parse: o.parseCount}, "n", "new prefetch count; 0 is unlimited")
	operation.DurationFlag(flags, &o.lease, "for", "restore the previous prefetch count after this duration")
	o.consumerOptions.Bind(flags)
}

func (o *prefetchOptions) parseCount(value string) error {
	if value == unlimitedPrefetch {
		value = "0"
	}
	count, err := strconv.ParseInt(value, 10, 64)
	if err != nil || count < 0 || count > math.MaxUint16 {
		return fmt.Errorf("use an integer from 0 to %d", math.MaxUint16)
	}
	o.count = count
	return nil
}

func (o *prefetchOptions) Run(ctx context.Context, env *operation.Invocation) (operation.Result, error) {
	return o.ExecuteAction(ctx, env, o.queue, action.ConsumersLock, &prefetchAction{options: o, consumerAction: consumerAction{queue: o.queue}})
}

// prefetchAction is the state of one run of prefetch.
type prefetchAction struct {
	consumerAction
	options *prefetchOptions

	driver        prefetchDriver
	cancelFirst   bool // the value of prefetch.Request.CancelFirst
	previousCount int64
	majorVersion  int // of the broker
}

func formatPrefetch[N int | int64](count N) string {
	if count == 0 {
		return unlimitedPrefetch
	}
	return text.FormatCount(count)
}

func (a *prefetchAction) Apply(ctx context.Context, job *action.Job, outcome *action.Outcome) (err error) {
	count, lease := a.options.count, a.options.lease
	outcome.Consumers, err = a.changePrefetch(ctx, count, lease)
	outcome.Summary = fmt.Sprintf("%d of %s of %s now have a prefetch of %s.",
		outcome.Consumers.Changed, text.FormatPlural(outcome.Consumers.After, "consumer"), a.queue, formatPrefetch(count))
	leaseEnd := time.Now().Add(lease)
	observeTimeout := a.options.observeTimeout
	if lease > 0 {
		observeTimeout = min(observeTimeout, lease)
	}
	if err == nil {
		a.measureEffect(ctx, outcome, observeTimeout)
	}
	if lease == 0 {
		return err
	}
	leaseEndText := leaseEnd.UTC().Format(time.TimeOnly)
	if a.driver.restoresAfterLease {
		outcome.Notes = append(outcome.Notes, "The consumers restore the previous prefetch by themselves at "+leaseEndText+" UTC.")
		return err
	}
	if err == nil {
		undoCommand := diagnose.FormatCommandLine([]string{"undo", job.ID}, job.ClassifierOptions.Flags(job.Plan.Vhost))
		job.Notify(fmt.Sprintf("%s Waiting until %s UTC to restore the previous prefetch. If this process is killed, run `%s`.",
			outcome.Summary, leaseEndText, undoCommand))
		job.Control.SetWaitReason("waiting to restore the previous prefetch")
		err = wait.Sleep(ctx, time.Until(leaseEnd))
	}
	// A temporary prefetch count is restored even after an error or a cancellation.
	if _, restoreErr := a.changePrefetch(context.WithoutCancel(ctx), a.previousCount, 0); restoreErr != nil {
		outcome.CreatedResources, outcome.Until = job.Plan.CreatedResources, job.Plan.Until
		return errors.Join(err, fmt.Errorf("cannot restore the previous prefetch: %w", restoreErr))
	}
	outcome.Summary += " The prefetch was restored to " + formatPrefetch(a.previousCount) + "."
	job.Plan.Undo = nil
	return err
}

// changePrefetch sets the prefetch count through the driver, and waits for the broker to show it. The effect is never nil.
func (a *prefetchAction) changePrefetch(ctx context.Context, count int64, lease time.Duration) (*action.ConsumerEffect, error) {
	before := len(selectManualAckConsumers(a.consumers))
	effect := &action.ConsumerEffect{Before: before, After: before, Unchanged: []string{}}
	if err := a.driver.setPrefetch(ctx, count, lease); err != nil {
		return effect, err
	}
	verifier := prefetchVerifier{requested: count, majorVersion: a.majorVersion, before: a.sample, verified: map[[2]string]bool{}}
	isUnverified := func(c management.Consumer) bool { return !verifier.verifyConsumer(a.sample, c) }
	a.consumers, _ = a.waitForConsumers(ctx, "a prefetch of "+formatPrefetch(count), a.options.Timeout, func(current []management.Consumer) bool {
		// During a restart, the consumers that have resubscribed may be only a part of the previous count.
		current = selectManualAckConsumers(current)
		consumerCount := len(current)
		verified := slices.DeleteFunc(current, isUnverified)
		return consumerCount >= before && len(verified) == consumerCount
	})
	consumers := selectManualAckConsumers(a.consumers)
	unknownCount := 0
	for _, consumer := range consumers {
		if !isUnverified(consumer) {
			continue
		}
		value := formatPrefetch(consumer.Prefetch)
		if !a.sample.isPrefetchKnown(consumer, a.majorVersion) {
			value = "unknown, " + text.FormatCount(a.sample.countUnacked(consumer)) + " unacked"
			unknownCount++
		}
		effect.Unchanged = append(effect.Unchanged, fmt.Sprintf("%s (%s)", a.formatConsumerName(consumer), value))
	}
	effect.After, effect.Changed = len(consumers), len(consumers)-len(effect.Unchanged)
	unchangedList := text.FormatList(effect.Unchanged, maxListedConsumers)
	switch {
	case len(consumers) == 0:
		return effect, fmt.Errorf("queue %q has no consumers now; check whether they are restarting", a.queue)
	case unknownCount > 0 && a.sample.queue.Ready.Value == 0:
		return effect, fmt.Errorf("the change may have applied, but it cannot be verified on %s: the broker lists no prefetch, "+
			"and the unacked count shows one only while queue %q has a backlog; check the application's setting", unchangedList, a.queue)
	case len(effect.Unchanged) > 0:
		return effect, fmt.Errorf("the broker does not show a prefetch of %s on %s; a consumer must resubscribe for the change to apply",
			formatPrefetch(count), unchangedList)
	}
	return effect, nil
}
