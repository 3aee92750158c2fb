package diagnose

import (
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxListedConnectionCount is the number of connections that the evidence names, so that an operator can find each process.
const maxListedConnectionCount = 10

// formatConnections lists the connections of consumers, a subset of the queue's, by their display names.
func formatConnections(f *features, consumers []Consumer) string {
	connectionNames := NewConnectionNames(f.ConsumerDetails)
	var names []string
	for _, c := range consumers {
		names = append(names, connectionNames.FormatName(c.Connection))
	}
	slices.Sort(names)
	return text.FormatList(slices.Compact(names), maxListedConnectionCount)
}

func describeSomeConsumersHung(f *features) string {
	hung := f.listHungConsumers()
	return fmt.Sprintf("No ack from %d of %s for %s, despite unacked messages. The others complete %s.", len(hung),
		text.FormatPlural(len(f.ConsumerDetails), "consumer"), text.FormatSeconds(findMaxNoAckSeconds(hung)), text.FormatRate(f.recent.out))
}

func describeHungConnections(f *features) string {
	return "The hung connections: " + formatConnections(f, f.listHungConsumers()) + "."
}

func describeTimeoutLoop(f *features) string {
	return fmt.Sprintf("Jobs exceed the consumer timeout of %s, so the broker requeues them and they start again. None completes.",
		text.FormatSeconds(f.getConsumerTimeoutSeconds()))
}

func describeNoActiveConsumer(f *features) string {
	return fmt.Sprintf("This single-active-consumer queue has %s ready and %s, but delivers to none.",
		text.FormatPlural(toFloat(f.Ready), "message"), text.FormatPlural(toFloat(f.Consumers), "consumer"))
}

func describeUncountedConsumers(*features) string {
	return "The broker counts messages only for AMQP 0-9-1 clients, so this queue shows its depth but no rates."
}

func describeStalledStreamConsumers(f *features) string {
	stalled := f.listStalledStreamConsumers()
	return fmt.Sprintf("No ack for %s from %s with a full prefetch, so the stream's later messages are unread: %s.",
		text.FormatSeconds(findMaxNoAckSeconds(stalled)), text.FormatPlural(len(stalled), "consumer"), formatConnections(f, stalled))
}

func describeStreamLag(f *features) string {
	lagCount, lagging := f.measureStreamLag()
	return fmt.Sprintf("The lag of %s has grown to about %s: %s.",
		text.FormatPlural(len(lagging), "consumer"), text.FormatPlural(lagCount, "message"), formatConnections(f, lagging))
}
