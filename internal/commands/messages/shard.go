package messages

import (
	"hash/fnv"
)

// shardMixMultiplier is 2^64 divided by the golden ratio. It spreads the FNV hashes of similar names.
const shardMixMultiplier = 0x9e3779b97f4a7c15

// selectShard returns the queue for key by rendezvous hashing. The result does not depend on the order of queues,
// and most keys keep their queue when one is added.
func selectShard(key string, queues []string) (selected string) {
	var highestScore uint64
	for _, queue := range queues {
		if score := computeShardScore(key, queue); score >= highestScore {
			highestScore, selected = score, queue
		}
	}
	return selected
}

// computeShardScore must not change between releases, or a rerun would split one key's messages between two queues.
func computeShardScore(key, queue string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(queue + "\x00" + key))
	score := hash.Sum64()
	score = (score ^ score>>32) * shardMixMultiplier
	return score ^ score>>29
}
