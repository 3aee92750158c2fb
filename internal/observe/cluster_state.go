package observe

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

func (o *Observer) listQueueDepths(ctx context.Context) ([]management.Queue, error) {
	if o.queueNames == nil {
		return o.client.ListQueueDepths(ctx, o.vhost)
	}
	requests := make([]*async.Future[management.Queue], len(o.queueNames))
	for index, name := range o.queueNames {
		requests[index] = async.Start(func() (management.Queue, error) { return o.client.FetchQueueDepth(ctx, name) })
	}
	var listed []management.Queue
	for index, name := range o.queueNames {
		q, err := requests[index].Wait()
		if errors.Is(err, brokererr.ErrNotFound) {
			debuglog.IgnoreError("fetch the depth of queue "+name, err)
			continue
		}
		if err != nil {
			return nil, err
		}
		listed = append(listed, q)
	}
	return listed, nil
}

// fetchClusterState lists the queues and the vhost counters, and sets the cluster-wide fields of snapshot.
// It sends its requests concurrently.
func (o *Observer) fetchClusterState(ctx context.Context, snapshot *diagnose.Snapshot) ([]management.Queue, []management.VhostTotals, error) {
	var group errgroup.Group
	var listed []management.Queue
	var totals []management.VhostTotals
	var policyErr error
	group.Go(func() (err error) {
		listed, err = o.listQueueDepths(ctx)
		return err
	})
	// Alarms, vhost totals and nodes are optional, because some users have no permission to read them.
	group.Go(func() error {
		alarms, err := o.client.ListAlarms(ctx)
		debuglog.IgnoreError("list alarms", err)
		snapshot.Alarms = alarms
		return nil
	})
	group.Go(func() error {
		var err error
		totals, err = o.client.ListVhostTotals(ctx, management.HistoryRange{Age: vhostTotalsWindow, Step: fineStep})
		debuglog.IgnoreError("list vhost totals", err)
		return nil
	})
	isRefreshDue := time.Since(o.metadataFetchedAt) > metadataRefreshInterval
	if isRefreshDue {
		group.Go(func() error {
			nodes, err := o.client.ListNodes(ctx)
			debuglog.IgnoreError("list nodes", err)
			o.nodes = nodes
			return nil
		})
		group.Go(func() error {
			policyErr = o.refreshPolicySet(ctx)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	if policyErr != nil {
		return nil, nil, policyErr
	}
	listed, err := o.appendDownQueues(ctx, listed, isRefreshDue)
	if err != nil {
		return nil, nil, err
	}
	snapshot.Cluster, snapshot.Version = o.policySet.Cluster, o.policySet.Version
	snapshot.IsCollectorDisabled = o.policySet.DisableStats
	for _, node := range o.nodes {
		snapshot.DiskHeadroomBytes = selectMinHeadroom(snapshot.DiskHeadroomBytes, node.DiskFree, node.DiskLimit)
		snapshot.MemoryRoom = selectMinHeadroom(snapshot.MemoryRoom, node.MemLimit, node.MemUsed)
		snapshot.Nodes = append(snapshot.Nodes, diagnose.NodeLoad{Name: node.Name, RunQueueLength: node.RunQueueLength.Value,
			ProcessorCount: node.ProcessorCount.Value, ConnectionRate: min(node.OpenedConnections.Rate, node.ClosedConnections.Rate)})
	}
	return listed, totals, o.validateQueueNames(listed)
}

// refreshPolicySet fetches the policies, and clears the cached exchanges and bindings.
func (o *Observer) refreshPolicySet(ctx context.Context) error {
	policySet, err := o.client.FetchPolicySet(ctx, o.vhost)
	if err != nil {
		return err
	}
	o.policySet = policySet
	o.routes = newDeadLetterRoutes(o.client)
	o.metadataFetchedAt = time.Now()
	return nil
}

// selectMinHeadroom returns the lower of current and upper minus lower. It ignores a value that is unknown.
func selectMinHeadroom(current *int64, upper, lower management.NullInt64) *int64 {
	headroom := upper.Value - lower.Value
	if upper.Valid && lower.Valid && (current == nil || headroom < *current) {
		return &headroom
	}
	return current
}

// appendDownQueues adds the queues that ListQueueDepths omits because they are down. The request costs as much as
// ListQueueDepths, so on a large broker it is sent only if a queue is missing or a node may be down.
func (o *Observer) appendDownQueues(ctx context.Context, listed []management.Queue, isRefreshDue bool) ([]management.Queue, error) {
	areAllNodesRunning := len(o.nodes) > 0 && !slices.ContainsFunc(o.nodes, func(n management.Node) bool { return !n.Running })
	isNamedQueueMissing := o.validateQueueNames(listed) != nil
	mayOmitQueues := isNamedQueueMissing || len(listed) < o.lastQueueCount || isRefreshDue && (!areAllNodesRunning || len(listed) <= largeBrokerQueueCount)
	if o.queueNames == nil && mayOmitQueues {
		declared, err := o.client.ListQueueDefinitions(ctx, o.vhost)
		if err != nil {
			return nil, err
		}
		isListed := make(map[diagnose.Key]bool, len(listed))
		for _, q := range listed {
			isListed[diagnose.Key{Vhost: q.Vhost, Name: q.Name}] = true
		}
		for _, q := range declared {
			if !isListed[diagnose.Key{Vhost: q.Vhost, Name: q.Name}] {
				listed = append(listed, q)
			}
		}
	}
	o.lastQueueCount = len(listed)
	return listed, nil
}

// validateQueueNames returns an error if an exact name in the scope matches no queue. After its first success
// it always returns nil, because queues may be deleted and declared while they are observed.
func (o *Observer) validateQueueNames(listed []management.Queue) error {
	for _, pattern := range o.scope.Patterns {
		matchesName := func(q management.Queue) bool { return text.MatchGlob(pattern, q.Name) }
		if !o.areNamesValidated && !text.IsGlob(pattern) && !slices.ContainsFunc(listed, matchesName) {
			return management.NewQueueNotFoundError(pattern, o.vhost, listed)
		}
	}
	o.areNamesValidated = true
	return nil
}
