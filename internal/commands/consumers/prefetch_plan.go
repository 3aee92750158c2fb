package consumers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// Thresholds of the plan's warnings about a prefetch count.
const (
	// maxBufferedSeconds is the most work that a consumer should buffer, because new consumers cannot receive it.
	maxBufferedSeconds = 30
	// smallPrefetch is the count up to which buffered work is not reported, however slow the consumer is.
	smallPrefetch = 10
	// largePrefetch is the count from which the buffer is reported even if the completion rate is unknown.
	largePrefetch = 1000
	// minimalPrefetch is the count up to which a consumer faster than slowConsumerRate waits for the network.
	minimalPrefetch = 2
	// slowConsumerRate is the rate, in messages per second, up to which the round trip to the broker is negligible.
	slowConsumerRate = 5
	// roundTripsPerSecond assumes a round trip of 10 ms, which a consumer's buffer must cover.
	roundTripsPerSecond = 100
)

func (a *prefetchAction) Plan(ctx context.Context, job *action.Job) error {
	if err := a.startPlan(ctx, job); err != nil {
		return err
	}
	plan, consumers := job.Plan, selectManualAckConsumers(a.consumers)
	plan.Summary = fmt.Sprintf("set the prefetch of %s of %s to %s", text.FormatPlural(len(consumers), "consumer"), a.queue, formatPrefetch(a.options.count))
	if plan.CheckGuard(action.GuardDriver, len(consumers) == 0,
		"queue %q has no consumer with manual acks, and a prefetch applies only to those; check its consumers with `spillway diagnose`", a.queue).IsRefused() {
		return nil
	}
	policies, err := job.Router().FetchPolicySet(ctx) // cached by the pipeline
	debuglog.IgnoreError("fetch policies", err)
	a.majorVersion = policies.MajorVersion()
	knownCount := a.choosePreviousPrefetch(consumers)
	a.addPrefetchWarning(len(consumers))
	a.driver = a.chooseDriver(ctx, consumers)
	if plan.CheckGuard(action.GuardDriver, a.driver.setPrefetch == nil,
		"the broker cannot change a consumer's prefetch, and Spillway has no driver for the consumers of queue %q; set a prefetch_command in the config, "+
			"or embed the Go package github.com/spillway-mq/spillway/prefetch (a dynamic shovel needs the policymaker tag)", a.queue).IsRefused() {
		return nil
	}
	plan.Summary += ", through " + a.driver.name
	// Version 1 logs recorded an unknown prefetch as 0. A known one is recorded as "unlimited".
	plan.CheckGuard(action.GuardDriver, job.Undoes != "" && slices.Equal(plan.Request["n"], []string{"0"}),
		"action %s recorded the previous prefetch as 0, which is also how the broker lists a channel-wide limit, so undo will not restore it; %s",
		job.Undoes, a.describeManualRestore())
	// Only the prefetch_command changes a consumer whose prefetch is unknown.
	if knownCount == 0 || knownCount < len(consumers) && a.driver.reachesAllConsumers {
		plan.NoUndo = "The previous prefetch is unknown; " + a.describeManualRestore() + "."
		plan.CheckGuard(action.GuardDriver, a.options.lease > 0,
			"the current prefetch is unknown, so --for could not restore it; omit --for, and afterwards %s", a.describeManualRestore())
		return nil
	}
	a.planRestore()
	return nil
}

// planRestore adds the undo command and the lease of --for to the plan.
func (a *prefetchAction) planRestore() {
	plan, lease := a.job.Plan, a.options.lease
	previous := strconv.FormatInt(a.previousCount, 10)
	if a.previousCount == 0 {
		previous = unlimitedPrefetch
	}
	plan.Undo = [][]string{diagnose.BuildArgv("prefetch", []string{a.queue, previous})}
	if lease <= 0 {
		return
	}
	plan.Summary += ", for " + text.FormatDuration(lease)
	if !a.driver.restoresAfterLease {
		plan.AddNote("This command waits for that duration, and then restores the previous prefetch.")
		plan.Until = new(time.Now().UTC().Add(lease))
		plan.CreatedResources = []audit.Resource{{Kind: audit.ResourcePrefetchLease, Name: a.queue, Prefetch: formatPrefetch(a.options.count)}}
	}
}

// choosePreviousPrefetch adds the consumers' current values to the plan, and sets a.previousCount to the most common known one.
// It returns the number of consumers whose prefetch is known.
func (a *prefetchAction) choosePreviousPrefetch(consumers []management.Consumer) int {
	plan := a.job.Plan
	namesByValue := map[int][]string{}
	var unknown []string
	for _, consumer := range consumers {
		if a.sample.isPrefetchKnown(consumer, a.majorVersion) {
			namesByValue[consumer.Prefetch] = append(namesByValue[consumer.Prefetch], a.formatConsumerName(consumer))
		} else {
			unknown = append(unknown, a.formatConsumerName(consumer))
		}
	}
	values := slices.SortedFunc(maps.Keys(namesByValue), func(x, y int) int {
		return cmp.Or(cmp.Compare(len(namesByValue[y]), len(namesByValue[x])), cmp.Compare(x, y))
	})
	for _, value := range values {
		plan.AddNote("The prefetch is now %s for %s.", formatPrefetch(value), text.FormatList(namesByValue[value], maxListedConsumers))
	}
	if len(values) > 0 {
		a.previousCount = int64(values[0])
	}
	if len(unknown) > 0 {
		plan.AddNote("The prefetch is unknown for %s: the broker lists 0 both for no limit and for a channel-wide limit.",
			text.FormatList(unknown, maxListedConsumers))
	} else if len(values) > 1 {
		plan.AddNote("Restoring the prefetch sets all of them to %s.", formatPrefetch(a.previousCount))
	}
	return len(consumers) - len(unknown)
}

func (a *prefetchAction) describeManualRestore() string {
	command := diagnose.FormatCommandLine(diagnose.BuildArgv("prefetch", []string{a.queue, "N"}), a.job.ClassifierOptions.Flags(a.job.Client.Vhost))
	return "run `" + command + "` with the value from the application's configuration"
}

// addPrefetchWarning adds a note to the plan if the new prefetch count is unusually high or low.
func (a *prefetchAction) addPrefetchWarning(consumerCount int) {
	plan, count := a.job.Plan, float64(a.options.count)
	var consumerRate float64 // 0 if unknown
	if a.observation.Verdict.OutRate != nil {
		consumerRate = *a.observation.Verdict.OutRate / float64(consumerCount)
	}
	switch {
	case count == 0:
		plan.AddNote("With no limit, one consumer can buffer the whole backlog, and new consumers receive none of it.")
	case consumerRate > 0 && count > smallPrefetch && count/consumerRate > maxBufferedSeconds:
		plan.AddNote("Each consumer would buffer about %s of work, which new consumers cannot receive.", text.FormatSeconds(count/consumerRate))
	case count >= largePrefetch:
		plan.AddNote("Each consumer can buffer %s, which new consumers cannot receive.", text.FormatPlural(count, "message"))
	case count <= minimalPrefetch && (consumerRate == 0 || consumerRate > slowConsumerRate) || count < consumerRate/roundTripsPerSecond:
		plan.AddNote("This prefetch may starve the consumers: each one waits for a round trip to the broker between messages.")
	}
}
