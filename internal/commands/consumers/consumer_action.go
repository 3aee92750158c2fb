// Package consumers defines the commands that act on a queue's consumers: prefetch, scale and kick.
package consumers

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// defaultObserveTimeout is the default of --observe. It covers rateSettleTime and the delay of the broker's statistics.
	defaultObserveTimeout = 25 * time.Second
	// noChangeTimeout ends the wait for a change when no consumer has subscribed or cancelled for this long.
	noChangeTimeout = 30 * time.Second
	// rolloutTimeout ends that wait even if the consumers are still changing, as in a rolling deployment.
	rolloutTimeout = 10 * time.Minute
	// consumerPollInterval is short because the broker lists a new consumer immediately.
	consumerPollInterval = 250 * time.Millisecond
	// ratePollInterval is the time between two fetches of the completion rate, which the broker samples every 5 s.
	ratePollInterval = time.Second
	// rateSettleTime excludes samples that mostly precede a change: a sample covers 5 s, and its data is up to 5 s old.
	rateSettleTime = 8 * time.Second
	// minImprovementRatio is the ratio of the completion rates after and before a change above which the difference is not noise.
	minImprovementRatio = 1.1
	// defaultCommandTimeout bounds a scale_command or prefetch_command if --timeout is not set.
	defaultCommandTimeout = 5 * time.Minute
	// maxListedConsumers limits the consumer names in one line of output.
	maxListedConsumers = 10
)

// consumerOptions holds the flags that prefetch, scale and kick share.
type consumerOptions struct {
	operation.ActionFlags
	queue          string
	observeTimeout time.Duration
}

func (o *consumerOptions) Bind(flags *pflag.FlagSet) {
	o.observeTimeout = defaultObserveTimeout
	operation.QueueFlag(flags, &o.queue, "queue", "queue name")
	operation.DurationFlag(flags, &o.observeTimeout, "observe", "maximum time to measure completions after the change; 0s disables it")
	o.ActionFlags.Bind(flags)
}

// consumerAction is the run state that prefetch, scale and kick share.
type consumerAction struct {
	queue       string
	job         *action.Job
	consumers   []management.Consumer // before the change
	sample      consumerSample        // the latest one
	observation action.Observation    // before the change
	// connectionNames has the client names of the connections in consumers.
	connectionNames diagnose.ConnectionNames
}

// WorksWithoutAMQP implements action.APIChange.
func (*consumerAction) WorksWithoutAMQP() bool { return true }

// fetchConsumers returns the queue's consumers, and stores the whole sample in a.sample.
func (a *consumerAction) fetchConsumers(ctx context.Context) ([]management.Consumer, error) {
	sample, err := fetchConsumerSample(ctx, a.job.Client, a.queue)
	if err != nil {
		return nil, err
	}
	a.sample = sample
	return sample.consumers, nil
}

// startPlan fetches the consumers and the verdict of the queue, and adds the verdict to the plan.
func (a *consumerAction) startPlan(ctx context.Context, job *action.Job) (err error) {
	a.job = job
	a.consumers, err = a.fetchConsumers(ctx)
	if err != nil {
		return err
	}
	policies, err := job.Router().FetchPolicySet(ctx) // cached by the pipeline
	debuglog.IgnoreError("fetch policies", err)
	if policies.DisableStats {
		return &action.RefusalError{Guard: action.GuardDriver, Text: "the management API lists no consumers, so the change could not be verified; " +
			"enable the broker's metrics collector, or make the change manually"}
	}
	a.observation = job.ObserveOnce(ctx, a.queue)
	if a.observation.Verdict == nil {
		return fmt.Errorf("cannot read the statistics of queue %q; run `spillway doctor` to find the cause", a.queue)
	}
	a.connectionNames = a.fetchConnectionNames(ctx)
	job.Plan.AddNote("%s is %s. %s", a.queue, a.observation.Verdict.State, a.observation.Verdict.Summary)
	return nil
}

// fetchConnectionNames returns the client names of the connections in a.consumers that the user may list.
func (a *consumerAction) fetchConnectionNames(ctx context.Context) diagnose.ConnectionNames {
	connections, err := a.job.Client.ListConnections(ctx, a.job.Client.Vhost)
	debuglog.IgnoreError("list connections", err)
	labelByAddress := map[string]string{}
	for _, connection := range connections {
		labelByAddress[connection.Name] = connection.Label
	}
	var details []diagnose.Consumer
	for _, consumer := range a.consumers {
		address := consumer.Channel.Connection
		details = append(details, diagnose.Consumer{Connection: address, Label: labelByAddress[address]})
	}
	return diagnose.NewConnectionNames(details)
}

// formatConsumerName returns the display name of the consumer's connection, or else the consumer tag.
func (a *consumerAction) formatConsumerName(consumer management.Consumer) string {
	return cmp.Or(a.connectionNames.FormatName(consumer.Channel.Connection), consumer.Tag)
}

// waitForConsumers polls the consumers until isExpected accepts them, and returns the last list and whether it was accepted.
// It stops at noChangeTimeout or rolloutTimeout; a longer timeout, from --timeout, extends both.
func (a *consumerAction) waitForConsumers(
	ctx context.Context, description string, timeout time.Duration, isExpected func([]management.Consumer) bool,
) (consumers []management.Consumer, isReached bool) {
	a.job.Control.SetWaitReason("waiting for the broker to show " + description)
	consumers = a.consumers
	lastChangeTime := time.Now()
	_, err := wait.Until(ctx, consumerPollInterval, max(rolloutTimeout, timeout), func() (bool, error) {
		current, err := a.fetchConsumers(ctx)
		debuglog.IgnoreError("fetch consumers", err)
		if err == nil {
			if !slices.EqualFunc(current, consumers, func(x, y management.Consumer) bool { return x.Tag == y.Tag }) {
				lastChangeTime = time.Now()
			}
			consumers = current
			isReached = isExpected(current)
		}
		return isReached || time.Since(lastChangeTime) >= max(noChangeTimeout, timeout), nil
	})
	debuglog.IgnoreError("wait for consumers", err)
	return consumers, isReached
}

// measureEffect adds the completion rates before and after the change to outcome. Call it immediately after the change.
func (a *consumerAction) measureEffect(ctx context.Context, outcome *action.Outcome, timeout time.Duration) {
	effect := outcome.Consumers
	effect.RateBefore = a.observation.Verdict.OutRate
	if timeout <= 0 {
		return
	}
	a.job.Control.SetWaitReason("measuring the completion rate")
	changeTime := a.job.Client.Now()
	_, err := wait.Until(ctx, ratePollInterval, timeout, func() (bool, error) {
		queue := a.job.DiagnoseQueues(ctx, a.queue)[a.queue].Queue
		if queue != nil && !queue.DepthOnly {
			effect.RateAfter = computeRateAfter(queue.Points(), changeTime)
		}
		return effect.RateAfter != nil, nil
	})
	debuglog.IgnoreError("measure completion rate", err)
	if effect.RateBefore == nil || effect.RateAfter == nil {
		return
	}
	before, after := *effect.RateBefore, *effect.RateAfter
	effect.Helped = new(after > minImprovementRatio*before)
	outcome.Summary += fmt.Sprintf(" Completions went from %s to %s", text.FormatRate(before), text.FormatRate(after))
	switch {
	case !a.observation.Verdict.State.IsIncident():
		outcome.Summary += "."
	case *effect.Helped:
		outcome.Summary += ", so it helped."
	default:
		outcome.Summary += ", which is not a significant increase."
	}
}

// computeRateAfter returns the mean completion rate of the last two points, truncated to two decimals.
// It returns nil unless both are at least rateSettleTime after changeTime.
func computeRateAfter(points []diagnose.Point, changeTime time.Time) *float64 {
	if len(points) < 2 || points[len(points)-2].At.Sub(changeTime) < rateSettleTime {
		return nil
	}
	last := points[len(points)-2:]
	return new(math.Trunc((last[0].Out+last[1].Out)*50) / 100)
}

// runConfiguredCommand runs argv, the value of configKey, with SPILLWAY_QUEUE and variable (NAME=VALUE) in its environment.
func (a *consumerAction) runConfiguredCommand(ctx context.Context, configKey string, argv []string, variable string, timeout time.Duration) error {
	a.job.Control.SetWaitReason("running the " + configKey)
	timeout = cmp.Or(timeout, defaultCommandTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s; increase --timeout", text.FormatDuration(timeout)))
	defer cancel()
	if _, err := a.job.RunCommand(ctx, argv, "SPILLWAY_QUEUE="+a.queue, variable); err != nil {
		return fmt.Errorf("the %s failed: %w", configKey, err)
	}
	return nil
}

// selectManualAckConsumers returns a copy of consumers without those that use automatic acks.
func selectManualAckConsumers(consumers []management.Consumer) []management.Consumer {
	return slices.DeleteFunc(slices.Clone(consumers), func(c management.Consumer) bool { return !c.AckRequired })
}
