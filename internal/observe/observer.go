// Package observe builds snapshots of queue time series from the management API, the Prometheus plugin or a recording.
package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// maxFullHistoryQueueCount is the largest scope in which the history of every queue is fetched.
	// In a larger scope, only the candidates (queues that may be unhealthy) have theirs fetched.
	maxFullHistoryQueueCount = 60
	// largeBrokerQueueCount is the number of queues above which an extra request that lists them all is too expensive.
	largeBrokerQueueCount = 1000
	// maxConcurrentRequests hides network latency without a significant load on the broker.
	maxConcurrentRequests = 8
	// metadataRefreshInterval applies to policies, bindings and node metrics, which change slowly.
	metadataRefreshInterval = 20 * time.Second
	// vhostTotalsWindow is the period in which hasUnattributedDeliveries compares vhost and queue counters.
	vhostTotalsWindow = 20 * time.Second
)

// Observer reads a live broker. It caches the history of each queue, and requests only newer samples.
// FetchSnapshot must not be called concurrently.
type Observer struct {
	client *broker.Client
	scope  Scope
	vhost  string // "" selects all vhosts

	policySet         management.PolicySet
	nodes             []management.Node
	routes            *deadLetterRoutes
	metadataFetchedAt time.Time

	histories         map[diagnose.Key]*queueHistory
	clientsByVhost    map[string]*vhostClients
	unroutableByVhost map[string]cachedUnroutableStats
	sampler           *sampler
	focus             atomic.Pointer[[]diagnose.Key]
	areNamesValidated bool
	lastQueueCount    int      // result size of the previous queue listing
	queueNames        []string // if not nil, the only queues to fetch

	areCountersEnabled       bool
	counters, listedCounters map[diagnose.Key]Counters
}

// New returns an observer of the scope.
func New(client *broker.Client, scope Scope) *Observer {
	o := &Observer{client: client, scope: scope, vhost: client.Vhost, histories: map[diagnose.Key]*queueHistory{}}
	if scope.AllVhosts {
		o.vhost = ""
	}
	return o
}

// SetClient replaces the client with one for the same broker and vhost, such as one with a new token. The cached histories are kept.
func (o *Observer) SetClient(client *broker.Client) {
	o.client = client
	o.metadataFetchedAt = time.Time{} // routes holds the previous client
}

// SetFocus makes the observer fetch the history of the queues in keys even if they are healthy. It is safe for concurrent use.
func (o *Observer) SetFocus(keys ...diagnose.Key) { o.focus.Store(&keys) }

// IsSampling reports whether the observer collects its own samples, so that time series start at the first snapshot.
func (o *Observer) IsSampling() bool { return o.sampler != nil }

// NextSampleDelay returns the time until the next sample is due. IsSampling must be true.
func (o *Observer) NextSampleDelay() time.Duration { return fineStep - time.Since(o.sampler.sampledAt) }

// FetchSnapshot returns the queues in scope, and the other queues that their verdicts depend on.
func (o *Observer) FetchSnapshot(ctx context.Context) (*diagnose.Snapshot, error) {
	snapshot := &diagnose.Snapshot{}
	listed, totals, err := o.fetchClusterState(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	all := make([]diagnose.Queue, len(listed))
	settings := make([]management.Settings, len(listed))
	var inScope []*diagnose.Queue
	for i, q := range listed {
		settings[i] = o.policySet.ResolveSettings(q)
		all[i] = buildQueue(q, settings[i])
		all[i].Delayed = estimateDelayedCount(q, o.policySet.Overview)
		all[i].PendingDeadLetters = estimatePendingDeadLetters(q, all[i].Delayed)
		if o.scope.Match(q.Name) {
			inScope = append(inScope, &all[i])
		}
	}
	o.routes.indexSources(listed, settings)

	if len(o.scope.Prometheus) > 0 || !o.policySet.HasHistory() {
		err = o.collectSamples(ctx, appendGroupMembers(inScope, all))
	} else {
		err = o.fetchCandidateHistories(ctx, inScope, totals)
	}
	if err == nil {
		err = o.fetchRelatedQueues(ctx, all)
	}
	if err != nil {
		return nil, err
	}
	snapshot.At = o.client.Now().UTC().Truncate(time.Millisecond)
	snapshot.Queues = o.selectRelevantQueues(inScope, all)
	o.addClientDetails(ctx, snapshot)
	o.addHeartbeatStatus(ctx, snapshot)
	o.addUnroutableStats(ctx, snapshot, totals)
	o.updateCounters(snapshot.Queues)
	o.evictUnusedHistories()
	return snapshot, nil
}

// FetchQueues returns only the queues in names, at a cost that is independent of the number of queues on the broker.
// The snapshot has no other shards or dead-letter sources, and omits a queue that does not exist.
func (o *Observer) FetchQueues(ctx context.Context, names []string) (*diagnose.Snapshot, error) {
	o.queueNames = names
	return o.FetchSnapshot(ctx)
}

// selectRelevantQueues returns the queues in scope, the shards and dead-letter sources of those whose history was fetched,
// and each other queue whose history or completion rate was fetched.
func (o *Observer) selectRelevantQueues(inScope []*diagnose.Queue, all []diagnose.Queue) []diagnose.Queue {
	if len(inScope) == len(all) {
		return all
	}
	isRelevant, shardGroups := map[diagnose.Key]bool{}, map[diagnose.Key]bool{}
	for _, q := range inScope {
		isRelevant[q.Key()] = true
		shardGroup := diagnose.ShardGroupName(q.Name)
		if q.CurrentRates == nil && shardGroup != q.Name {
			shardGroups[diagnose.Key{Vhost: q.Vhost, Name: shardGroup}] = true
		}
		for _, from := range q.DeadLettersFrom {
			isRelevant[diagnose.Key{Vhost: q.Vhost, Name: from}] = true
		}
	}
	return slices.DeleteFunc(all, func(q diagnose.Queue) bool {
		if hasHistory(&q) || isCompleting(&q) {
			return false
		}
		return !isRelevant[q.Key()] && (len(shardGroups) == 0 || !shardGroups[diagnose.Key{Vhost: q.Vhost, Name: diagnose.ShardGroupName(q.Name)}])
	})
}

// forEachQueue runs action on up to maxConcurrentRequests queues at a time. It ignores the ErrNotFound of a deleted queue.
func forEachQueue(ctx context.Context, queues []*diagnose.Queue, action func(context.Context, *diagnose.Queue) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentRequests)
	for _, q := range queues {
		group.Go(func() error {
			err := action(ctx, q)
			if !errors.Is(err, brokererr.ErrNotFound) {
				return err
			}
			debuglog.IgnoreError("fetch queue "+q.Name, err)
			return nil
		})
	}
	return group.Wait()
}

// buildQueue converts a listed queue and its settings. CurrentRates is not nil until the history of the queue is fetched.
func buildQueue(q management.Queue, s management.Settings) diagnose.Queue {
	d := diagnose.Queue{Name: q.Name, Vhost: q.Vhost, Type: q.Type, Ready: q.Ready.Ptr(), Unacked: q.Unacked.Ptr(),
		CurrentRates: &diagnose.CurrentRates{},
		MaxLength:    s.MaxLength, MaxBytes: s.MaxBytes, DeliveryLimit: s.DeliveryLimit, SingleActive: s.SingleActive,
		Exclusive: q.Exclusive, AutoDelete: q.AutoDelete, DeadLetterExchange: s.DeadLetterExchange}
	d.Expires = s.Expires != nil
	if s.TTL != nil {
		d.TTLSeconds = new(s.TTL.Seconds())
	}
	switch {
	case q.State == "minority" || len(q.Members) > 1 && q.Online != nil && 2*len(q.Online) <= len(q.Members):
		d.Down = fmt.Sprintf("it has no quorum, with %d of %d members online", len(q.Online), len(q.Members))
	case q.State == "down" || q.State == "crashed" || q.State == "stopped":
		d.Down = "the broker reports it " + q.State
	}
	return d
}
