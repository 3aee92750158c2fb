package observe

import (
	"context"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

const (
	// relatedQueueHopCount is the longest chain of links in a group: dead-letter queue, work queue, retry queue.
	relatedQueueHopCount = 2
	// activityWindow is the period in which a queue must have changed for its related queues to be fetched.
	activityWindow = time.Minute
)

// queueIndex finds the listed queues by key and by group name. It builds each map on first use.
type queueIndex struct {
	all     []diagnose.Queue
	byKey   map[diagnose.Key]*diagnose.Queue
	byGroup map[diagnose.Key][]*diagnose.Queue
}

func (x *queueIndex) findQueues(vhost string, names []string) []*diagnose.Queue {
	if x.byKey == nil && len(names) > 0 {
		x.byKey = make(map[diagnose.Key]*diagnose.Queue, len(x.all))
		for i := range x.all {
			x.byKey[x.all[i].Key()] = &x.all[i]
		}
	}
	var found []*diagnose.Queue
	for _, name := range names {
		if q := x.byKey[diagnose.Key{Vhost: vhost, Name: name}]; q != nil {
			found = append(found, q)
		}
	}
	return found
}

// listGroupMembers returns the queues with the same group name as q, including q.
func (x *queueIndex) listGroupMembers(q *diagnose.Queue) []*diagnose.Queue {
	if x.byGroup == nil {
		x.byGroup = make(map[diagnose.Key][]*diagnose.Queue, len(x.all))
		for i := range x.all {
			key := x.all[i].GroupKey()
			x.byGroup[key] = append(x.byGroup[key], &x.all[i])
		}
	}
	return x.byGroup[q.GroupKey()]
}

// listRelatedQueues returns the queues whose history the verdict of q, or the verdict of their own group, depends on.
func (x *queueIndex) listRelatedQueues(q *diagnose.Queue) []*diagnose.Queue {
	sources := x.findQueues(q.Vhost, q.DeadLettersFrom)
	isActive := isRecentlyActive(q)
	if !isActive || len(sources) > maxFullHistoryQueueCount {
		// A source with a TTL may be a delay queue, which makes q a work queue and not a dead-letter queue.
		sources = slices.DeleteFunc(sources, func(source *diagnose.Queue) bool {
			return source.TTLSeconds == nil && !diagnose.IsDelayName(source.Name)
		})
	}
	switch {
	case isActive:
		return slices.Concat(x.findQueues(q.Vhost, q.DeadLettersTo), x.listGroupMembers(q), sources)
	case sumDepth(q) > 0 && len(q.ConsumerDetails) == 0:
		return slices.Concat(x.findQueues(q.Vhost, q.DeadLettersTo), sources)
	}
	return sources
}

// appendGroupMembers returns inScope and the other queues of their groups. The sampler needs them in advance, since it cannot fetch past samples.
func appendGroupMembers(inScope []*diagnose.Queue, all []diagnose.Queue) []*diagnose.Queue {
	if len(inScope) == len(all) || len(inScope) > maxFullHistoryQueueCount {
		return inScope
	}
	index := &queueIndex{all: all}
	queues := slices.Clone(inScope)
	for _, q := range inScope {
		for _, member := range index.listGroupMembers(q) {
			if len(queues) < maxFullHistoryQueueCount && !slices.Contains(queues, member) {
				queues = append(queues, member)
			}
		}
	}
	return queues
}

// listRecentSamples returns the samples of q within activityWindow of its newest sample.
func listRecentSamples(q *diagnose.Queue) []diagnose.Sample {
	start := len(q.Samples)
	for start > 0 && q.Samples[len(q.Samples)-1].At-q.Samples[start-1].At <= activityWindow.Milliseconds() {
		start--
	}
	return q.Samples[start:]
}

// isRecentlyActive reports whether a depth or counter of q changed within activityWindow.
func isRecentlyActive(q *diagnose.Queue) bool {
	recent := listRecentSamples(q)
	return slices.ContainsFunc(recent, func(sample diagnose.Sample) bool {
		sample.At = recent[0].At
		return sample != recent[0]
	})
}

func hasRecentPublishes(q *diagnose.Queue) bool {
	recent := listRecentSamples(q)
	return len(recent) > 0 && recent[len(recent)-1].Published > recent[0].Published
}

func hasHistory(q *diagnose.Queue) bool { return q.CurrentRates == nil }

// fetchRelatedQueues resolves the dead-letter routes of each queue whose history was fetched, and fetches the history
// of its retry, dead-letter and work queues, even if those are empty or out of scope.
func (o *Observer) fetchRelatedQueues(ctx context.Context, all []diagnose.Queue) error {
	index := &queueIndex{all: all}
	if !o.IsSampling() {
		if err := o.fetchSharedDeadLetterQueues(ctx, index); err != nil {
			return err
		}
	}
	if err := o.fetchLinkedQueues(ctx, index); err != nil || o.IsSampling() {
		return err
	}
	return o.fetchFailureHistories(ctx, index)
}

// fetchLinkedQueues searches breadth-first from the queues that have a history, for at most relatedQueueHopCount links.
func (o *Observer) fetchLinkedQueues(ctx context.Context, index *queueIndex) error {
	var frontier []*diagnose.Queue
	for i := range index.all {
		if q := &index.all[i]; hasHistory(q) {
			frontier = append(frontier, q)
		}
	}
	for hop := 0; len(frontier) > 0; hop++ {
		if err := o.resolveDeadLetterRoutes(ctx, frontier); err != nil || hop == relatedQueueHopCount {
			return err
		}
		var next []*diagnose.Queue
		for _, q := range frontier {
			for _, related := range index.listRelatedQueues(q) {
				if !hasHistory(related) && len(next) < maxCandidateCount && !slices.Contains(next, related) {
					next = append(next, related)
				}
			}
		}
		if err := o.fetchHistories(ctx, next); err != nil {
			return err
		}
		frontier = next
	}
	return nil
}
