package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spillway-mq/spillway/internal/text"
)

// maxListedNameCount is the number of exchanges, queues or connections that the evidence of a finding names.
const maxListedNameCount = 5

func describeUnroutable(stats UnroutableStats, episode dropEpisode) Finding {
	finding := Finding{Code: Unroutable, FailsByDefault: episode.isNew, Advice: []Advice{}}
	finding.Summary = fmt.Sprintf("Vhost %q drops messages that match no binding, at %s.", stats.Vhost, text.FormatRate(episode.droppedCount/episode.seconds))
	onset := "The drops began before that."
	if episode.isNew {
		onset = "The drops began at " + episode.start.Format("15:04:05 MST") + "."
	}
	finding.Evidence = []string{fmt.Sprintf("%s dropped in the last %s. %s",
		text.FormatPlural(episode.droppedCount, "message"), text.FormatSeconds(episode.seconds), onset)}

	exchanges := slices.DeleteFunc(slices.Clone(stats.Exchanges), func(e ExchangeCounts) bool { return !e.isDropping() })
	slices.SortStableFunc(exchanges, func(a, b ExchangeCounts) int {
		return cmp.Compare(b.PublishedCount-b.RoutedCount, a.PublishedCount-a.RoutedCount)
	})
	for _, exchange := range exchanges[:min(len(exchanges), maxListedNameCount)] {
		subject, nextStep := fmt.Sprintf("Exchange %q", exchange.Name), "Compare its bindings with the publishers' routing keys."
		if exchange.Name == "" {
			subject, nextStep = "The default exchange", "Check that each routing key is the name of a queue."
		}
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s received %s in the last minute and routed %s. %s",
			subject, text.FormatPlural(exchange.PublishedCount, "message"), text.FormatCount(exchange.RoutedCount), nextStep))
	}
	if len(stats.Publishers) > 0 {
		finding.Evidence = append(finding.Evidence, "Published by "+text.FormatList(stats.Publishers, maxListedNameCount)+".")
	}
	return finding
}

func describeBrokerOverload(load brokerLoad) Finding {
	finding := Finding{Code: BrokerOverloaded, Advice: []Advice{},
		Summary: "The broker is overloaded, so more consumers may not help. Reduce its load or add CPUs."}
	for _, node := range load.churnNodes {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("Clients open and close connections to %s at %s. Make them reuse their connections.",
			node.Name, text.FormatRate(node.ConnectionRate)))
	}
	for _, node := range load.busyNodes {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("The run queue of %s has %s processes for %s.",
			node.Name, text.FormatCount(node.RunQueueLength), text.FormatPlural(node.ProcessorCount, "CPU")))
	}
	if len(load.throttledPublishers) > 0 {
		finding.Evidence = append(finding.Evidence, "Flow control throttles "+text.FormatList(load.throttledPublishers, maxListedNameCount)+".")
	}
	if len(load.slowedQueues) > 0 {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s slowed at the same time: %s.",
			text.FormatPlural(len(load.slowedQueues), "queue"), text.FormatList(load.slowedQueues, maxListedNameCount)))
	}
	return finding
}
