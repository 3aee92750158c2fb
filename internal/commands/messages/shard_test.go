package messages

import (
	"strconv"
	"testing"
)

const shardTestKeyCount = 3000

func TestSelectShardIsBalancedAndIgnoresQueueOrder(t *testing.T) {
	counts := map[string]int{}
	for index := range shardTestKeyCount {
		key := strconv.Itoa(index)
		queue := selectShard(key, []string{"orders.0", "orders.1", "orders.2"})
		if reordered := selectShard(key, []string{"orders.2", "orders.0", "orders.1"}); reordered != queue {
			t.Fatalf("key %s goes to %s or to %s, depending on the order", key, queue, reordered)
		}
		counts[queue]++
	}
	for queue, count := range counts {
		if count < 900 || count > 1100 {
			t.Errorf("%s has %d keys, expected about 1000", queue, count)
		}
	}
}

func TestAddingShardMovesKeysOnlyToIt(t *testing.T) {
	for index := range shardTestKeyCount {
		key := strconv.Itoa(index)
		before, after := selectShard(key, []string{"a", "b"}), selectShard(key, []string{"a", "b", "c"})
		if after != before && after != "c" {
			t.Fatalf("key %s moved from %s to %s", key, before, after)
		}
	}
}

func TestShardScoreIsStable(t *testing.T) {
	if actual, expected := computeShardScore("customer-1", "orders.0"), uint64(0x2bd1b3b61f7d6f2e); actual != expected {
		t.Errorf("score %#x, expected %#x", actual, expected)
	}
}
