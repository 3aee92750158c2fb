package diagnose

import (
	"fmt"

	"github.com/spillway-mq/spillway/internal/text"
)

func formatCapacity(f *features) string { return text.FormatRate(f.backlog.rates.out) }

func formatDraining(f *features, net float64) string {
	return fmt.Sprintf("The backlog of %s is expected to shrink by %s and to clear in about %s.", text.FormatCount(f.getDepth()), text.FormatRate(-net),
		text.FormatSeconds(f.computeDrainSeconds(net)))
}

func describeDraining(f *features) string { return formatDraining(f, f.backlog.rates.net) }

func describeBatches(f *features) string {
	if f.backlog.cycle == nil {
		return ""
	}
	return fmt.Sprintf("Messages arrive in batches, at %s on average.", text.FormatRate(f.backlog.cycle.meanRate))
}

func describeUnchangedCapacity(f *features) string {
	return fmt.Sprintf("Consumers complete %s, no less than before. The backlog is %s.", formatCapacity(f), text.FormatCount(f.getDepth()))
}

func describePeriodic(f *features) string {
	cycle := f.backlog.cycle
	return fmt.Sprintf("Arrivals peak every %s. They are at %s now, and at %s between peaks.", text.FormatSeconds(cycle.periodSeconds),
		text.FormatRate(cycle.lastBatch.computeRate(getArrived)), text.FormatRate(cycle.pauseRate))
}

func describeRise(f *features) string {
	if f.backlog.rise == nil {
		return ""
	}
	return fmt.Sprintf("Arrivals rose from %s to %s.", text.FormatRate(f.backlog.rise.oldRate), text.FormatRate(f.backlog.rates.in))
}

func describeFall(f *features) string {
	return fmt.Sprintf("Completions fell from %s to %s.", text.FormatRate(f.backlog.fall.oldRate), formatCapacity(f))
}

// describePublishers lists the publishers whose rate is comparable to the queue's arrival rate. The broker does not report their queues.
func describePublishers(f *features) string {
	var names []string
	for _, p := range f.snapshot.Publishers {
		if share := p.Rate / f.backlog.rates.in; p.Vhost == f.Vhost && share >= minorShare/2 && share <= surgeRatio {
			names = append(names, p.Name+" ("+text.FormatRate(p.Rate)+")")
		}
	}
	return formatNames("Publishers in this vhost with a similar rate: %s.", names)
}

func describeRetries(f *features) string {
	return fmt.Sprintf("Failed messages are retried at %s, while only %s complete.", text.FormatRate(f.computeRetryRate()), formatCapacity(f))
}

func describeHoarding(f *features) string {
	return fmt.Sprintf("Consumers hold %s unacked because of their high prefetch, so a new consumer would get none of them.",
		text.FormatCount(toFloat(f.Unacked)))
}

func describeSingleConsumer(f *features) string {
	return fmt.Sprintf("Only one consumer may be active, and it completes %s.", formatCapacity(f))
}

func describeHotShard(f *features) string {
	share, shardCount := f.computeShardShare()
	return fmt.Sprintf("It holds %.0f%% of the backlog of %d sibling queues.", 100*share, shardCount)
}

func describeLowPrefetch(f *features) string {
	prefetch, _ := f.Prefetch()
	return fmt.Sprintf("Completions are constant at %s with a prefetch of %d, so consumers may idle between messages.", formatCapacity(f), prefetch)
}

func describeCapacity(f *features) string {
	if f.hasLowPrefetch() {
		return "Too few consumers would give the same statistics. Only a change of prefetch shows which cause it is."
	}
	if count := toFloat(f.Consumers); count > 0 {
		return fmt.Sprintf("Completions are constant at %s, the capacity of %s.", formatCapacity(f), text.FormatPlural(count, "consumer"))
	}
	return fmt.Sprintf("Completions are constant at %s.", formatCapacity(f))
}

func describeFirstTraffic(f *features) string {
	return fmt.Sprintf("Its first message arrived %s ago, when its consumers were already attached. If this is not its usual traffic, it is a flood.",
		text.FormatSeconds(f.history.sumSeconds()))
}

func describeTrend(f *features) string {
	rates := f.backlog.rates
	subject := fmt.Sprintf("Messages arrive at %s, and the backlog of %s", text.FormatRate(rates.in), text.FormatCount(f.getDepth()))
	switch tolerance := counterJitter * counterJitter * rates.in; {
	case rates.net > tolerance:
		return fmt.Sprintf("%s grows by %s.", subject, text.FormatRate(rates.net))
	case rates.net < -tolerance:
		return fmt.Sprintf("%s needs %s to clear, against a limit of %s.", subject, text.FormatSeconds(f.computeDrainSeconds(rates.net)),
			text.FormatDuration(f.limits.DrainWithin))
	}
	return subject + " is not shrinking."
}
