package queuesource

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	holdCheckInterval   = 100 * time.Millisecond
	brokerCheckInterval = 500 * time.Millisecond

	// LiveHoldTimeout is how long a move holds unselected messages of a queue that has consumers.
	LiveHoldTimeout = time.Second
	// liveScanTimeout is the same for a scan, which cannot continue after it.
	liveScanTimeout = 5 * time.Second
	// A message is held for at most these shares of the queue's TTL and of the consumer timeout.
	maxTTLShare             = 0.1
	maxConsumerTimeoutShare = 0.8

	// PriorityScanCount is the default size of a scan of a quorum work queue with priorities.
	PriorityScanCount = 20
)

// holdState tracks the messages that stay unacked until the session ends.
type holdState struct {
	count atomic.Int64
	// brokerBytes is the estimated memory that they use on the broker.
	brokerBytes atomic.Int64
	// since is when the first was received, in Unix nanoseconds, or 0.
	since atomic.Int64
	// maxBrokerBytes is 0 until fetchMemoryBudget has been called.
	maxBrokerBytes int64
	// hasPriorityWork is set if one has a priority and is not a dead letter.
	hasPriorityWork atomic.Bool
	// mayExpire is set if one has an expiration property.
	mayExpire atomic.Bool
	hasTTL    atomic.Bool
}

func (r *reader) recordHeld(d *delivery) {
	d.channel.needsSingleAcks.Store(true)
	r.hold.count.Add(1)
	r.hold.brokerBytes.Add(r.estimateBrokerBytes(d.bodySize + d.message.HeaderFrameSize()))
	r.hold.since.CompareAndSwap(0, d.receivedAt.UnixNano())
	r.limits.recordRequeue(d)
	if d.message.Expiration != "" {
		r.hold.mayExpire.Store(true)
	}
	if r.LimitsPriorityScan && d.message.Priority > 0 && r.isQuorum() && r.Settings.HasPriorities {
		if _, err := d.message.ParseFailure(); err != nil {
			r.hold.hasPriorityWork.Store(true)
		}
	}
}

// holdTimeout returns how long a message may stay unacked.
func (r *reader) holdTimeout() time.Duration {
	timeout := time.Duration(maxConsumerTimeoutShare * float64(r.Settings.ConsumerTimeout))
	if r.Settings.TTL != nil {
		timeout = min(timeout, max(LiveHoldTimeout, time.Duration(maxTTLShare*float64(*r.Settings.TTL))))
	}
	switch {
	case !r.HasConsumers():
		return timeout
	case r.Mode == ReadOnly:
		return min(timeout, liveScanTimeout)
	}
	return min(timeout, LiveHoldTimeout)
}

func (r *reader) checkHoldTimeout(context.Context) {
	since := r.hold.since.Load()
	if since == 0 || time.Since(time.Unix(0, since)) < r.holdTimeout() {
		return
	}
	r.abortSession(r.reachHoldLimit(fmt.Sprintf("holding messages unacked for more than %s would delay the queue's consumers, "+
		"or exceed its TTL or consumer timeout", text.FormatDuration(r.holdTimeout()))))
}

// reachHoldLimit returns the error that ends the session. It is permanent if a session that republishes cannot avoid the limit.
func (r *reader) reachHoldLimit(reason string) error {
	slog.Debug("hold limit reached", "queue", r.Name(), "held", r.hold.count.Load(), "broker_bytes", r.hold.brokerBytes.Load(), "reason", reason)
	if !r.tail.isEnabled.Load() {
		r.hasReachedHoldLimit.Store(true)
		return move.HoldLimitError{Reason: reason}
	}
	cause := "the queue's priorities return republished messages ahead of the unread ones"
	if problem := r.tail.problem.Load(); problem != nil {
		cause = problem.Text
		if problem.Guard != "" {
			cause += " (--allow " + problem.Guard + " overrides this)"
		}
	}
	return move.NewPermanentError("the unselected messages of queue %q cannot be held, because %s, and cannot be republished: %s. "+
		"Rerun the command, or move the whole queue with `forward --park` and filter the holding queue", r.Name(), reason, cause)
}

// checkBroker checks for new consumers, a new delivery limit and a memory alarm while messages are held.
func (r *reader) checkBroker(ctx context.Context) {
	if r.hold.count.Load() == 0 {
		return
	}
	if r.hold.brokerBytes.Load() > minMemoryBudget {
		alarms, err := r.Client.ListAlarms(ctx)
		debuglog.IgnoreError("list alarms", err)
		if len(alarms) > 0 {
			r.abortSession(r.reachHoldLimit("the broker has a " + alarms[0]))
			return
		}
	}
	info, err := r.Client.FetchQueue(ctx, r.Name())
	if err != nil {
		slog.Debug("cannot read the source queue", "queue", r.Name(), "error", err)
		return
	}
	// The list lags, so a consumer that the plan's passive declare did not count may have left.
	isNew := func(consumer management.Consumer) bool {
		return !consumer.IsSpillwayConsumer() && !slices.ContainsFunc(r.Info.ConsumerDetails, func(old management.Consumer) bool { return old.Tag == consumer.Tag })
	}
	if slices.ContainsFunc(info.ConsumerDetails, isNew) && time.Since(r.openedAt) > management.StatisticsLag/2 {
		r.hasSeenConsumers.Store(true)
	}
	policySet, err := r.Client.RefreshPolicies(ctx, r.PolicySet, r.Client.Vhost)
	if err != nil {
		slog.Debug("cannot refresh policies", "error", err)
		return
	}
	settings := policySet.ResolveSettings(info)
	r.hold.hasTTL.Store(settings.TTL != nil)
	if settings.DeliveryLimit != nil {
		r.limits.limit.Store(settings.DeliveryLimit)
	}
}

// limitFetchSize returns the largest batch that the reader can hold, or the error that ends the session.
func (r *reader) limitFetchSize(ctx context.Context, demand move.Demand) (int, error) {
	size := demand.MaxCount
	if r.tail.isInProgress() && r.isFollowing.Load() {
		// The rest of the queue consists of republished messages and of arrivals, which the next pass reads.
		size = min(size, r.countUnreadOriginals())
		if size <= 0 {
			return 0, move.HoldLimitError{Reason: "the pass has republished the whole queue"}
		}
	}
	if r.hold.hasPriorityWork.Load() && !demand.IsOrderScan {
		size = min(size, PriorityScanCount-int(r.fetchedCount.Load()))
		if size <= 0 {
			slog.Debug("priority scan limit reached", "queue", r.Name(), "limit", PriorityScanCount)
			return 0, move.HoldLimitError{Reason: "this quorum queue has priorities, " +
				"and it delivers every scanned message before any that arrives later with a higher priority; --limit reads more"}
		}
	}
	heldCount, heldBytes := r.hold.count.Load(), r.hold.brokerBytes.Load()
	if heldCount == 0 {
		return size, nil
	}
	bytesPerMessage := heldBytes / heldCount
	if heldBytes+int64(min(size, r.batchSize))*bytesPerMessage <= minMemoryBudget {
		return size, nil
	}
	if r.hold.maxBrokerBytes == 0 {
		r.hold.maxBrokerBytes = r.fetchMemoryBudget(ctx)
	}
	size = min(size, int((r.hold.maxBrokerBytes-heldBytes)/bytesPerMessage))
	if size <= 0 {
		return 0, r.reachHoldLimit(fmt.Sprintf("holding more messages unacked would use over %s of the broker's memory", text.FormatBytes(r.hold.maxBrokerBytes)))
	}
	return size, nil
}
