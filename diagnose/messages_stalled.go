package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

func formatSilence(f *features) string { return text.FormatSeconds(f.silence.sumSeconds()) }

func describeDown(f *features) string { return fmt.Sprintf("The queue is unavailable: %s.", f.Down) }

func describeRestart(f *features) string {
	return fmt.Sprintf("Its consumers disconnected about %s ago, as in a restart. It is stalled if they do not reconnect within seconds.",
		text.FormatSeconds(f.getDepth()/f.recent.in))
}

func describeNoConsumers(f *features) string {
	if f.recent.in > 0 {
		return fmt.Sprintf("No consumer is attached, while %s wait and more arrive at %s.", formatDepth(f), text.FormatRate(f.recent.in))
	}
	return fmt.Sprintf("No consumer is attached, with %s waiting.", formatDepth(f))
}

func describeLastCompletion(f *features) string {
	silence := f.history.takeLastWhile(hasNoCompletion)
	rate := f.selectBeforeSilence(silence).computeRate(getCompleted)
	if len(silence) == 0 || rate == 0 {
		return ""
	}
	return fmt.Sprintf("Until %s ago, work completed at %s.", text.FormatSeconds(silence.sumSeconds()), text.FormatRate(rate))
}

func describeAlarmStall(f *features) string {
	return fmt.Sprintf("The broker has a %s, which blocks every connection that publishes, including its acks.", strings.Join(f.snapshot.Alarms, " and a "))
}

func describeFlapping(f *features) string {
	return fmt.Sprintf("Completions stop and resume repeatedly, with %s redelivered in bursts over the last %s.",
		text.FormatPlural(f.restarts.window.sum(getRedelivered), "message"), text.FormatSeconds(f.restarts.window.sumSeconds()))
}

func describeRecentConsumers(f *features) string {
	if !f.areAllConsumersRecent() {
		return ""
	}
	return fmt.Sprintf("No consumer has been connected for longer than %s.", text.FormatSeconds(failureWindowSeconds))
}

func describePoison(f *features) string {
	return fmt.Sprintf("Messages are redelivered at %s and almost none has been acked for %s: a poison message, or an outage downstream.",
		text.FormatRate(f.failures.redelivered), formatSilence(f))
}

func describeCrashingConsumers(*features) string {
	return "Its consumers keep reconnecting, so the failure may be crashing them."
}

func describeDeliveryLimit(f *features) string {
	switch {
	case f.DeliveryLimit == nil:
		return "The queue has no delivery limit, so a poison message is redelivered indefinitely."
	case f.DeadLetterExchange == nil:
		return fmt.Sprintf("With no dead-letter exchange, each message is deleted after %d redeliveries.", *f.DeliveryLimit)
	}
	return ""
}

func describeRejecting(f *features) string {
	return fmt.Sprintf("Consumers have rejected every message for %s, at %s.", formatSilence(f), text.FormatRate(f.failures.rejected))
}

func describeRejectionTarget(f *features) string {
	if f.DeadLetterExchange == nil {
		return "The queue has no dead-letter exchange, so these messages are being lost now."
	}
	return formatNames("They go to %s.", f.DeadLettersTo)
}

func describeHungConsumers(f *features) string {
	if toFloat(f.Unacked) == 0 {
		return fmt.Sprintf("Consumers are attached, but have taken none of %s for %s.", formatDepth(f), formatSilence(f))
	}
	return fmt.Sprintf("Consumers hold %s and have acked none for %s.", text.FormatPlural(toFloat(f.Unacked), "message"), formatSilence(f))
}

func describeConsumerConnections(f *features) string {
	connectionNames := NewConnectionNames(f.ConsumerDetails)
	var names []string
	for _, c := range f.ConsumerDetails {
		if name := connectionNames.FormatName(c.Connection); name != "" && !c.Standby && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return formatNames("Their connections: %s.", names)
}

func describeConsumerTimeout(f *features) string {
	remainingSeconds := f.getConsumerTimeoutSeconds() - f.silence.sumSeconds()
	if remainingSeconds <= 0 || toFloat(f.Unacked) == 0 {
		return ""
	}
	return fmt.Sprintf("The consumer timeout closes their channels in at most %s.", text.FormatSeconds(remainingSeconds))
}
