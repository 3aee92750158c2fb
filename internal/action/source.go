package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spillway-mq/spillway/internal/archive"
	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// staleConsumerTimeout is how long the consumer of a killed run can outlive its lock.
	staleConsumerTimeout = 3 * time.Second
	// staleConsumerPollInterval is short because every read of the queue waits for this poll.
	staleConsumerPollInterval = 50 * time.Millisecond
	// recoveryDirectory, in the state directory, has the archives of messages that were at their delivery limit.
	recoveryDirectory = "rescued"
)

// PrepareSource locks the job's queue and reads its settings. It fetches no message, also when it refuses.
func (j *Job) PrepareSource(ctx context.Context) (*queuesource.Queue, error) {
	p := j.Plan
	info, policySet, err := j.fetchSourceDefinition(ctx)
	if err != nil {
		return nil, err
	}
	p.Cluster = policySet.Cluster
	queue := &queuesource.Queue{Client: j.Client, Info: info, PolicySet: policySet, Settings: policySet.ResolveSettings(info), Connect: j.connectWithLock,
		RescuePathPrefix: filepath.Join(j.Log.Dir, recoveryDirectory, j.ID), OverriddenGuards: j.Allow}
	p.CheckGuard(GuardSource, info.Type == "stream", "%s is a stream, so reading does not remove its messages; read it with a stream client", p.Queue)
	p.CheckGuard(GuardSource, info.Exclusive, "%s is exclusive to another connection, so only its owner can read it", p.Queue)
	if info.Type == "stream" || info.Exclusive {
		return nil, p.FirstRefusal()
	}
	if _, err := j.connectWithLock(ctx); err != nil {
		return nil, err
	}
	queue.CanDeclareMarkers = j.locks.isSourceHeld()
	var waitForMarker func() (queuesource.DeliveryMarker, error)
	if queue.Settings.DeliveryLimit != nil {
		j.RequestAlarms(ctx)
		waitForMarker = queue.RequestDeliveryMarker(ctx)
	}
	queue.Count, err = j.fetchStableCount(ctx, info)
	if err != nil {
		return nil, err
	}
	if info.Type == "quorum" && queue.Settings.SingleActive && queue.Count.Consumers > 0 {
		p.RecordGuard(GuardSource, p.Queue+" delivers only to its single active consumer; stop its consumers first")
		return nil, p.FirstRefusal()
	}
	if queue.Settings.DeliveryLimit == nil || j.Router().IsAPIOnly { // Without AMQP, this process fetches no message.
		return queue, nil
	}
	j.reportRecoveryFiles()
	return queue, j.checkDeliveryLimit(ctx, queue, waitForMarker)
}

// fetchSourceDefinition reads the job's queue and the policies concurrently, while the job's connections are dialed.
func (j *Job) fetchSourceDefinition(ctx context.Context) (management.Queue, management.PolicySet, error) {
	j.locks.source.PrefetchConn(ctx)
	pendingInfo := async.Start(func() (management.Queue, error) { return j.Client.FetchQueue(ctx, j.Plan.Queue) })
	startProbe := j.prepareRepublishProbe(ctx, pendingInfo.Wait)
	policySet, policyErr := j.Router().FetchPolicySet(ctx)
	info, err := pendingInfo.Wait()
	if err := cmp.Or(err, policyErr); err != nil {
		return info, policySet, err
	}
	startProbe(policySet)
	return info, policySet, nil
}

// reportRecoveryFiles names the files in which a killed run has saved messages of the job's queue.
func (j *Job) reportRecoveryFiles() {
	directory := filepath.Join(j.Log.Dir, recoveryDirectory)
	entries, err := os.ReadDir(directory) // It exists only after a message has been saved.
	debuglog.IgnoreError("list the files of saved messages", err)
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		for first, err := range archive.ReadMessages(path) {
			debuglog.IgnoreError("read a file of saved messages", err)
			if err == nil && first.Queue == j.Plan.Queue {
				j.Notify(fmt.Sprintf("An earlier run saved messages of %s that were at their delivery limit, and the broker may have dropped them. "+
					"Run `%s`, then delete the file.",
					first.Queue, j.FormatCommand("restore", path, "--to", first.Queue, "--allow", GuardNoConsumers)))
			}
			break
		}
	}
}

// fetchStableCount waits for consumers that the API does not list as an application's.
// A quorum queue counts the messages of a killed run only after its consumer has gone.
func (j *Job) fetchStableCount(ctx context.Context, info management.Queue) (count broker.Count, err error) {
	listedCount := 0
	for _, consumer := range info.ConsumerDetails {
		if !consumer.IsSpillwayConsumer() {
			listedCount++
		}
	}
	_, err = wait.Until(ctx, staleConsumerPollInterval, staleConsumerTimeout, func() (_ bool, err error) {
		count, err = j.Client.FetchVerifiedCount(ctx, j.locks.source.Conn(), info)
		return info.Type != "quorum" || count.Consumers <= listedCount, err
	})
	return count, err
}

// checkDeliveryLimit refuses a queue whose messages could not be saved from its delivery limit.
func (j *Job) checkDeliveryLimit(ctx context.Context, queue *queuesource.Queue, waitForMarker func() (queuesource.DeliveryMarker, error)) error {
	limit := *queue.Settings.DeliveryLimit
	blocker, err := j.FindRepublishObstacle(ctx)
	if err != nil {
		return err
	}
	if blocker != "" {
		j.Plan.RecordGuard(GuardRewrite, fmt.Sprintf("%s drops a message that is requeued more than %d times unless it is republished, and %s",
			j.Plan.Queue, limit, blocker))
		return j.Plan.FirstRefusal()
	}
	queue.Marker, err = waitForMarker()
	if err != nil {
		return err
	}
	if queue.Marker.UnreadablePosition > 0 && !queue.Marker.MayBeStale && queuesource.IsNearDeliveryLimit(queue.Marker.DeliveryCount, limit) {
		j.Plan.RecordGuard(GuardSource, fmt.Sprintf("%s; it has used %s of its delivery limit of %d",
			queuesource.DescribeUnreadable(j.Plan.Queue, queue.Marker.UnreadablePosition), text.FormatCount(queue.Marker.DeliveryCount), limit))
		return j.Plan.FirstRefusal()
	}
	j.Plan.RecordGuard(GuardRewrite, "")
	return nil
}

// FindRepublishObstacle returns the reason why the job cannot publish to its own queue, or "".
func (j *Job) FindRepublishObstacle(ctx context.Context) (string, error) {
	if j.Context.ReadOnly {
		return j.Context.DescribeReadOnly(), nil
	}
	alarms, err := j.RequestAlarms(ctx).Wait()
	debuglog.IgnoreError("list alarms", err)
	if len(alarms) > 0 {
		return fmt.Sprintf("the broker has a %s; wait for it to clear", alarms[0]), nil
	}
	if !j.locks.isSourceHeld() && errors.Is(j.locks.sourceErr, brokererr.ErrLimit) {
		return "it cannot be locked, because " + j.locks.sourceErr.Error(), nil
	}
	isPermitted, err := j.Router().CanRepublish(ctx, j.Plan.Queue)
	if isPermitted && j.locks.isSourceHeld() || err != nil {
		return "", err
	}
	return fmt.Sprintf("user %q has no permission to republish; run `spillway doctor` to see the missing permission", j.Client.User()), nil
}
