package action

import (
	"context"

	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/routing"
)

// brokerCache is what a job has requested from the broker for its plan. One goroutine at a time may use it.
type brokerCache struct {
	router       *routing.Router
	observations map[string]*async.Future[Observation]
	// alarms and amqp10Usage are nil until they are requested.
	alarms      *async.Future[[]string]
	amqp10Usage *async.Future[bool]
	// isProbePrepared is set by the first prepareRepublishProbe. The router keeps the result for the whole job.
	isProbePrepared bool
}

func (c *brokerCache) invalidateAll() {
	clear(c.observations)
	c.alarms, c.amqp10Usage = nil, nil
	c.router.InvalidateCache()
}

// WillApply reports whether Change.Apply follows the current plan, without a prompt, if its guards pass.
func (j *Job) WillApply() bool { return !j.DryRun && (j.Yes || j.ConfirmedPlan != nil) }

// RequestAlarms lists the cluster's alarms, once for each plan. Guards read the result, so call it only after the lock is acquired.
func (j *Job) RequestAlarms(ctx context.Context) *async.Future[[]string] {
	if j.cache.alarms == nil {
		j.cache.alarms = async.Start(func() ([]string, error) { return j.Client.ListAlarms(ctx) })
	}
	return j.cache.alarms
}

// RequestAMQP10Usage calls FetchAMQP10Usage, once for each plan. Guards read the result, so call it only after the lock is acquired.
func (j *Job) RequestAMQP10Usage(ctx context.Context) *async.Future[bool] {
	if j.cache.amqp10Usage == nil {
		policySet, err := j.Router().FetchPolicySet(ctx)
		j.cache.amqp10Usage = async.Start(func() (bool, error) {
			if err != nil {
				return false, err
			}
			return j.Client.FetchAMQP10Usage(ctx, policySet.Overview)
		})
	}
	return j.cache.amqp10Usage
}

// prepareRepublishProbe lets the permission probe of FindRepublishObstacle, which takes 7 round trips, overlap with acquiring the lock.
// It requests the probe's preconditions, which no guard reads. startProbe probes in the background if the queue has a delivery limit.
func (j *Job) prepareRepublishProbe(ctx context.Context, fetchQueue func() (management.Queue, error)) (startProbe func(management.PolicySet)) {
	if j.cache.isProbePrepared || bool(j.Context.ReadOnly) {
		return func(management.PolicySet) {}
	}
	j.cache.isProbePrepared = true
	pendingQueue := async.Start(fetchQueue)
	pendingAlarms := async.Start(func() ([]string, error) { return j.Client.ListAlarms(ctx) })
	return func(policySet management.PolicySet) {
		async.Prefetch("probe the permission to republish", func() error {
			queue, err := pendingQueue.Wait()
			if err != nil || policySet.ResolveSettings(queue).DeliveryLimit == nil {
				return err
			}
			alarms, err := pendingAlarms.Wait()
			if err != nil || len(alarms) > 0 { // An alarm would block the probe.
				return err
			}
			_, err = j.Router().CanRepublish(ctx, queue.Name)
			return err
		})
	}
}
