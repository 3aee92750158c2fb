package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxListedNames is the number of names that a sentence lists before it counts the rest.
const maxListedNames = 3

func formatDepth(f *features) string { return text.FormatPlural(f.getDepth(), "message") }

func describeStale(f *features) string {
	return fmt.Sprintf("The broker's statistics stopped updating %s ago.", text.FormatSeconds(f.ageSeconds))
}

func describeAge(f *features) string {
	if f.ageSeconds <= staleSeconds/3 {
		return ""
	}
	return fmt.Sprintf("These statistics are %s old.", text.FormatSeconds(f.ageSeconds))
}

func describeUnmeasured(*features) string {
	return "The broker has not reported this queue's depth yet."
}

func describeTooNew(*features) string {
	return "The statistics are too new to show a rate. Try again in 10 s."
}

func describeUnsampledJump(f *features) string {
	return fmt.Sprintf("%s arrived in the last few seconds, and the statistics do not show them yet. Try again in 10 s.",
		text.FormatPlural(f.getDepth()-f.backlog.settledDepth, "message"))
}

func describeFrozenStatistics(f *features) string {
	return fmt.Sprintf("The depth fell from %s to %s, but the statistics have not changed. They are delayed or have stopped.",
		text.FormatCount(f.history[len(f.history)-1].depth), text.FormatCount(f.getDepth()))
}

func describeShortDepthHistory(*features) string {
	return "The broker keeps no history, and the depth has not been sampled for long enough."
}

func describeMissingCounters(*features) string {
	return "The broker keeps no message counters, so slow cannot be distinguished from stalled. " +
		"Set collect_statistics = fine, and pass each node's Prometheus endpoint with --prometheus."
}

func describeDepthTrend(f *features) string {
	net := f.history.takeLast(minWindowSeconds).summarizeRates().net
	if net < 0 {
		return formatDraining(f, net)
	}
	return fmt.Sprintf("The depth is %s and grows by %s.", text.FormatCount(f.getDepth()), text.FormatRate(net))
}

func describeUnknownStart(span series) string {
	return fmt.Sprintf("This has lasted at least %s, which is the whole history.", text.FormatSeconds(span.sumSeconds()))
}

func describeEmpty(*features) string { return "Nothing is waiting." }

func describeKeepingUp(*features) string { return "Work completes as it arrives." }

func describeHealthy(f *features) string {
	rate := text.FormatRate(f.recent.out)
	switch {
	case f.recent.out == 0:
		return fmt.Sprintf("It holds %s, and no completion is overdue yet.", formatDepth(f))
	case toFloat(f.Ready) > max(minEventCount, sampleSeconds*f.recent.out):
		return fmt.Sprintf("Work completes at %s, with %s ready and no lasting backlog.", rate, text.FormatCount(toFloat(f.Ready)))
	case toFloat(f.Unacked) > sampleSeconds*f.recent.out:
		return fmt.Sprintf("Work completes at %s, with %s in flight and no backlog.", rate, text.FormatCount(toFloat(f.Unacked)))
	}
	return fmt.Sprintf("Work completes at %s, with no backlog.", rate)
}

func describeRequeueOnset(*features) string {
	return "The consumers have just begun to requeue more messages than they ack."
}

func describeMinorRedeliveries(f *features) string {
	if f.recent.redelivered <= counterJitter*f.recent.out || f.recent.redelivered*f.recent.seconds < minRateCount {
		return ""
	}
	return fmt.Sprintf("Some messages are redelivered, at %s, without delaying the others.", text.FormatRate(f.recent.redelivered))
}

func describeMinorRejections(f *features) string {
	if f.recent.rejected <= counterJitter*f.recent.out || f.recent.rejected*f.recent.seconds < minRateCount {
		return ""
	}
	return fmt.Sprintf("Consumers reject %s.", text.FormatRate(f.recent.rejected))
}

func describeAutoAck(f *features) string {
	if !slices.ContainsFunc(f.ConsumerDetails, func(c Consumer) bool { return c.AutoAck }) {
		return ""
	}
	return "Its consumers use auto-ack, so the statistics cannot show a hung consumer."
}

func describeDelayed(f *features) string {
	if toFloat(f.Delayed) == 0 {
		return ""
	}
	return fmt.Sprintf("The broker is delaying %s until a retry or delivery time.", text.FormatPlural(*f.Delayed, "message"))
}

func describeDropping(f *features) string {
	if !f.isDropping {
		return ""
	}
	rate := text.FormatRate(f.recent.dropped)
	switch {
	case !f.isAtLengthLimit() && f.TTLSeconds != nil:
		return fmt.Sprintf("Messages wait longer than their TTL of %s, and %s are expiring.", text.FormatSeconds(*f.TTLSeconds), rate)
	case f.DeadLetterExchange != nil:
		return fmt.Sprintf("It is at its length limit, and %s are being dead-lettered or refused.", rate)
	}
	return fmt.Sprintf("It is at its length limit, and %s are being lost or refused.", rate)
}

func describeRequiredCapacity(f *features, rate float64, consumerCount int64) string {
	return fmt.Sprintf("To drain within %s it needs %s: %s at the current speed.", text.FormatDuration(f.limits.DrainWithin), text.FormatRate(rate),
		text.FormatPlural(consumerCount, "consumer"))
}

func describeHarm(harm string, seconds float64) string {
	if seconds <= 0 || seconds >= harmHorizonSeconds {
		return ""
	}
	events := map[string]string{harmLengthLimit: "it reaches its length limit", harmTTL: "messages start to expire",
		harmDiskAlarm: "the disk alarm is raised", harmMemoryAlarm: "the memory alarm is raised"}
	return fmt.Sprintf("At this rate %s in about %s.", events[harm], text.FormatSeconds(seconds))
}

// describeBlockedPublishers reports an alarm or flow control, either of which can hide a surge.
func describeBlockedPublishers(f *features, state State) string {
	if len(f.snapshot.Alarms) > 0 {
		return fmt.Sprintf("The broker has a %s. Publishers are blocked, so the real demand is higher.", strings.Join(f.snapshot.Alarms, " and a "))
	}
	if !state.IsIncident() {
		return ""
	}
	var names []string
	for _, p := range f.snapshot.Publishers {
		if p.Held && p.Vhost == f.Vhost {
			names = append(names, p.Name)
		}
	}
	return formatNames("Flow control is throttling %s, so the real demand may be higher.", names)
}

// formatNames returns "" if names is empty.
func formatNames(format string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf(format, text.FormatList(names, maxListedNames))
}
