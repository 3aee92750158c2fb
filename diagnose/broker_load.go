package diagnose

import "slices"

// brokerLoad is the signs that the broker itself limits throughput. A field is empty if its sign is absent.
type brokerLoad struct {
	// busyNodes have more runnable processes than their CPUs can serve.
	busyNodes []NodeLoad
	// churnNodes open and close connections at a rate that costs a significant share of their CPU time.
	churnNodes []NodeLoad
	// throttledPublishers are the names of the connections in flow control.
	throttledPublishers []string
	// slowedQueues are the names of the unrelated queues that became slow at about the same time.
	slowedQueues []string
}

func measureBrokerLoad(snapshot *Snapshot, verdicts []*Verdict) brokerLoad {
	load := brokerLoad{slowedQueues: findSimultaneousSlowdowns(verdicts)}
	for _, node := range snapshot.Nodes {
		if node.ProcessorCount > 0 && node.RunQueueLength >= minRunQueuePerProcessor*node.ProcessorCount {
			load.busyNodes = append(load.busyNodes, node)
		}
		if node.ConnectionRate >= minConnectionChurnRate {
			load.churnNodes = append(load.churnNodes, node)
		}
	}
	for _, publisher := range snapshot.Publishers {
		// An alarm blocks publishers too, and the verdicts already report it.
		if publisher.Held && len(snapshot.Alarms) == 0 {
			load.throttledPublishers = append(load.throttledPublishers, publisher.Name)
		}
	}
	return load
}

// isOverloaded requires connection churn or two other signs. Alone, the run queue may be a momentary spike,
// flow control may be one fast publisher, and a simultaneous slowdown may be a database that the consumers share.
func (load brokerLoad) isOverloaded() bool {
	signCount := min(len(load.busyNodes), 1) + min(len(load.throttledPublishers), 1) + min(len(load.slowedQueues), 1)
	return len(load.churnNodes) > 0 || signCount > 1
}

// findSimultaneousSlowdowns returns the largest set of queues whose consumers slowed within maxOnsetSpreadSeconds of each other,
// or nil if it has fewer than minSlowedQueueCount. The shards of one queue count once.
func findSimultaneousSlowdowns(verdicts []*Verdict) []string {
	var slowed []*Verdict
	isGroupSeen := map[Key]bool{}
	for _, verdict := range verdicts {
		if verdict.Cause != ConsumersSlowed || verdict.Since == nil {
			continue
		}
		if group := (Key{Vhost: verdict.Vhost, Name: ShardGroupName(verdict.Name)}); !isGroupSeen[group] {
			isGroupSeen[group] = true
			slowed = append(slowed, verdict)
		}
	}
	slices.SortStableFunc(slowed, func(a, b *Verdict) int { return a.Since.Compare(*b.Since) })
	var largest []*Verdict
	start := 0
	for end, verdict := range slowed {
		for verdict.Since.Sub(*slowed[start].Since).Seconds() > maxOnsetSpreadSeconds {
			start++
		}
		if count := end + 1 - start; count >= max(minSlowedQueueCount, len(largest)) {
			largest = slowed[start : end+1]
		}
	}
	var names []string
	for _, verdict := range largest {
		names = append(names, verdict.Name)
	}
	return names
}
