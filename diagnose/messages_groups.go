package diagnose

import (
	"fmt"

	"github.com/spillway-mq/spillway/internal/text"
)

func describeFailing(f *features) string {
	counts := f.group.outcomes
	if !counts.isMostlyFailed() {
		return fmt.Sprintf("Consumers ack %s, but publish as many messages to a retry queue, so almost none succeeds.", text.FormatRate(f.recent.out))
	}
	return fmt.Sprintf("Consumers ack, but %.0f%% of the messages end in %s, at %s.", 100*counts.failed/counts.distinct, counts.target.Name,
		text.FormatRate(counts.failed/counts.window.sumSeconds()))
}

func describeRetryQueues(f *features) string {
	var names []string
	for _, q := range f.group.retries {
		names = append(names, q.Name)
	}
	return formatNames("Retries pass through %s.", names)
}

func describePendingDeadLetters(f *features) string {
	if f.PendingDeadLetters <= 0 {
		return ""
	}
	return fmt.Sprintf("It retains %s that no target queue has confirmed (messages_dlx). "+
		"If this lasts, check that its dead-letter exchange exists and routes to a queue that accepts them.",
		text.FormatPlural(f.PendingDeadLetters, "dead letter"))
}

func describeHeldMessages(f *features) string {
	if isDramatiqDelayName(f.Name) {
		return fmt.Sprintf("Dramatiq workers hold %s unacked until the scheduled time.", formatDepth(f))
	}
	return fmt.Sprintf("Celery workers hold %s unacked, as they do for a countdown or ETA, and no message waits for a worker.", formatDepth(f))
}

// describeSchedulerCheck names what distinguishes scheduled messages from a hang, if the statistics do not.
func describeSchedulerCheck(f *features) string {
	switch {
	case f.recent.out > 0:
		return ""
	case isDramatiqDelayName(f.Name):
		return "A suspended worker looks the same as one that holds scheduled messages, until it misses its heartbeats."
	}
	return "A hung worker looks the same until its prefetch is full. `celery inspect scheduled` lists the tasks if the worker responds."
}

func describeSchedulerRestart(f *features) string {
	return fmt.Sprintf("Its workers have just returned %s, as in a restart. It is stalled unless they take them again within seconds.", formatDepth(f))
}

func describeMissedHeartbeats(*features) string {
	return "Their connections have sent no frame for a whole heartbeat timeout, so the processes are suspended or unreachable."
}

func describeTemporaryQueue(*features) string {
	return "A temporary queue that belongs to one client, with no backlog."
}

func describeAbandoned(f *features) string {
	if f.recent.in > 0 {
		return fmt.Sprintf("A subscriber's queue with no consumer is still bound: it holds %s and receives %s.", formatDepth(f), text.FormatRate(f.recent.in))
	}
	return fmt.Sprintf("A subscriber's queue with no consumer still holds %s.", formatDepth(f))
}

func describeSubscriberEvidence(f *features) string {
	evidence := "Its name is generated"
	if f.Expires {
		evidence = "It expires when it is unused"
	}
	return evidence + ". If it is a work queue, set role: work for it in the config."
}
