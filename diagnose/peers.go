package diagnose

import "regexp"

// Key names a queue within a cluster.
type Key struct{ Vhost, Name string }

// Key names the queue.
func (q *Queue) Key() Key { return Key{q.Vhost, q.Name} }

// Key identifies the verdict's queue.
func (v *Verdict) Key() Key { return Key{v.Vhost, v.Name} }

// peers looks up the other queues of a snapshot. Most snapshots need few of the indexes, so each is built on first use.
type peers struct {
	queues      []Queue
	byKey       map[Key]*Queue
	shardGroups map[Key][]*Queue

	lookupLimits           func(queue string) Limits // may be nil
	histories              map[*Queue]series
	roles                  map[*Queue]Role
	namedGroups            map[Key][]*Queue // by Queue.GroupKey
	sharedDeadLetterQueues []*Queue
}

func newPeers(queues []Queue, opts Options) *peers {
	return &peers{queues: queues, lookupLimits: opts.Limits, histories: map[*Queue]series{}, roles: map[*Queue]Role{}}
}

func (p *peers) findQueue(vhost, name string) *Queue {
	if p.byKey == nil {
		p.byKey = make(map[Key]*Queue, len(p.queues))
		for i := range p.queues {
			p.byKey[p.queues[i].Key()] = &p.queues[i]
		}
	}
	return p.byKey[Key{vhost, name}]
}

var shardNumber = regexp.MustCompile(`\d+`)

// ShardGroupName is what the shards of one queue have in common: the name, less its numbers.
func ShardGroupName(name string) string { return shardNumber.ReplaceAllString(name, "#") }

func (p *peers) listShards(q *Queue) []*Queue {
	if p.shardGroups == nil {
		p.shardGroups = map[Key][]*Queue{}
		for i := range p.queues {
			key := Key{p.queues[i].Vhost, ShardGroupName(p.queues[i].Name)}
			p.shardGroups[key] = append(p.shardGroups[key], &p.queues[i])
		}
	}
	return p.shardGroups[Key{q.Vhost, ShardGroupName(q.Name)}]
}

// computeShardShare returns the queue's share of the backlog of its shard group, and the size of that group.
func (f *features) computeShardShare() (share float64, shardCount int) {
	shards, total := f.peers.listShards(f.Queue), 0.0
	for _, q := range shards {
		total += q.getDepth()
	}
	return f.getDepth() / max(total, 1), len(shards)
}
