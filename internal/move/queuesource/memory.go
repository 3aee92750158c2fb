package queuesource

import (
	"context"
	"log/slog"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

// These bound the broker memory, in bytes, that held messages may use.
const (
	// minMemoryBudget is allowed without reading the nodes, so that a small scan works during an alarm.
	minMemoryBudget = 4 << 20
	// defaultMemoryBudget applies if the user lacks the monitoring tag, and so cannot read the nodes' memory.
	defaultMemoryBudget = 128 << 20
	maxMemoryBudget     = 2 << 30
	// freeMemoryDivisor leaves most of the memory below the watermark to the applications and to garbage collection.
	freeMemoryDivisor = 3
)

// An unacked message of a classic queue uses 5 to 8 times its size on the broker. A quorum queue keeps the body
// on disk, and uses memory only while it is delivered.
const (
	classicMemoryFactor  = 8
	quorumMemoryFactor   = 1
	unackedOverheadBytes = 1024
	// assumedHeaderBytes is the size of a message's properties and headers, before one has been read.
	assumedHeaderBytes = 128
)

func (q *Queue) estimateBrokerBytes(messageBytes int) int64 {
	if q.isQuorum() {
		return int64(quorumMemoryFactor*messageBytes + unackedOverheadBytes)
	}
	return int64(classicMemoryFactor*messageBytes + unackedOverheadBytes)
}

// fetchMemoryBudget returns how many bytes of broker memory held messages may use.
func (q *Queue) fetchMemoryBudget(ctx context.Context) int64 {
	nodes, err := q.Client.ListNodes(ctx)
	if err != nil {
		slog.Debug("cannot read the nodes' memory", "error", err)
	}
	return computeMemoryBudget(nodes)
}

func computeMemoryBudget(nodes []management.Node) int64 {
	budget, isKnown := int64(maxMemoryBudget), false
	for _, node := range nodes {
		if node.Running && node.MemLimit.Valid && node.MemUsed.Valid {
			budget, isKnown = min(budget, (node.MemLimit.Value-node.MemUsed.Value)/freeMemoryDivisor), true
		}
	}
	if !isKnown {
		return defaultMemoryBudget
	}
	return max(budget, minMemoryBudget)
}

// EstimateMaxHeldCount returns about how many of the queue's messages a reader can hold unacked.
func (q *Queue) EstimateMaxHeldCount(ctx context.Context) int64 {
	meanBodyBytes := 0
	if q.Info.Ready.Value > 0 {
		meanBodyBytes = int(q.Info.ReadyBytes.Value / q.Info.Ready.Value)
	}
	bytesPerMessage := q.estimateBrokerBytes(meanBodyBytes + assumedHeaderBytes)
	if int64(q.Count.Ready)*bytesPerMessage <= minMemoryBudget {
		return minMemoryBudget / bytesPerMessage
	}
	return max(1, q.fetchMemoryBudget(ctx)/bytesPerMessage)
}
