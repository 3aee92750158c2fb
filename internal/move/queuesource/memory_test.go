package queuesource

import (
	"testing"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

func newNodeWithFreeBytes(freeBytes int64) management.Node {
	const usedBytes = 1 << 30
	return management.Node{Running: true,
		MemUsed: management.NullInt64{Value: usedBytes, Valid: true}, MemLimit: management.NullInt64{Value: usedBytes + freeBytes, Valid: true}}
}

func TestComputeMemoryBudget(t *testing.T) {
	stopped := newNodeWithFreeBytes(0)
	stopped.Running = false
	for name, test := range map[string]struct {
		nodes    []management.Node
		expected int64
	}{
		"no nodes":            {nil, defaultMemoryBudget},
		"no statistics":       {[]management.Node{{Running: true}}, defaultMemoryBudget},
		"lowest running node": {[]management.Node{newNodeWithFreeBytes(900 << 20), newNodeWithFreeBytes(300 << 20), stopped}, 100 << 20},
		"memory alarm":        {[]management.Node{newNodeWithFreeBytes(-1)}, minMemoryBudget},
		"large node":          {[]management.Node{newNodeWithFreeBytes(64 << 30)}, maxMemoryBudget},
	} {
		if actual := computeMemoryBudget(test.nodes); actual != test.expected {
			t.Errorf("%s: %d bytes, expected %d", name, actual, test.expected)
		}
	}
}

func TestEstimateMaxHeldCountOfSmallQueueNeedsNoClient(t *testing.T) {
	for queueType, expected := range map[string]int64{"quorum": 2048, "classic": 455} {
		queue := &Queue{Info: management.Queue{Type: queueType}, Count: broker.Count{Ready: 10}}
		queue.Info.Ready.Value, queue.Info.ReadyBytes.Value = 10, 10*(1024-assumedHeaderBytes)
		if actual := queue.EstimateMaxHeldCount(t.Context()); actual != expected {
			t.Errorf("%s queue: %d messages, expected %d", queueType, actual, expected)
		}
	}
}
