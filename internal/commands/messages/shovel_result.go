package messages

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// shovelCountTimeout bounds the final counts, which are also read after a cancellation.
	shovelCountTimeout = 10 * time.Second
	// shovelRequeueTimeout bounds the wait for a deleted shovel's consumer to close, which requeues its unacked messages.
	shovelRequeueTimeout         = 3 * time.Second
	shovelStatisticsPollInterval = 500 * time.Millisecond
	// maxLocalShovelRate, in messages per second, bounds what a shovel moves between two reads of its status.
	maxLocalShovelRate = 100_000
)

// shovelCounts are the current counts of a shovel's two queues.
type shovelCounts struct{ source, destination broker.Count }

// shovelResult is what the broker's counts show after a shovel has ended.
type shovelResult struct {
	// movedCount is a lower bound unless isCountKnown is set.
	movedCount        int64
	isCountKnown      bool
	remainingCount    *int64
	maxDuplicateCount int64
	isReconciled      *bool
}

func (s *shovelRun) fetchCounts(ctx context.Context) (counts shovelCounts, err error) {
	conn, err := s.job.Router().Conn(ctx)
	if err != nil {
		return counts, err
	}
	counts.source, err = s.job.Client.FetchVerifiedCount(ctx, conn, s.source.Info)
	if err != nil {
		return counts, err
	}
	counts.destination, err = s.job.Client.FetchVerifiedCount(ctx, conn, s.destination.Info)
	s.hasDestinationConsumers = s.hasDestinationConsumers || counts.destination.Consumers > 0
	return counts, err
}

// waitForCurrentCounts waits until the counts include every earlier change. Without AMQP, those of a quorum queue lag.
func (s *shovelRun) waitForCurrentCounts(ctx context.Context) error {
	if !s.job.Router().IsAPIOnly || s.source.Info.Type != "quorum" && s.destination.Info.Type != "quorum" {
		return nil
	}
	s.job.Control.SetWaitReason("waiting for the management API to count a quorum queue")
	defer s.job.Control.SetWaitReason("")
	return wait.Sleep(ctx, management.QuorumTotalsLag)
}

// fetchFinalCounts also runs after ctx is cancelled.
func (s *shovelRun) fetchFinalCounts(ctx context.Context) (counts shovelCounts, err error) {
	if err := s.waitForCurrentCounts(context.WithoutCancel(ctx)); err != nil {
		return counts, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shovelCountTimeout)
	defer cancel()
	var previous *shovelCounts
	_, err = wait.Until(ctx, shovelPollInterval, shovelRequeueTimeout, func() (_ bool, err error) {
		counts, err = s.fetchCounts(ctx)
		isStable := previous != nil && *previous == counts
		previous = new(counts)
		return isStable && counts.source.Consumers <= s.initial.source.Consumers, err
	})
	return counts, err
}

// measureResult returns an error if the queues cannot be counted, or if the destination lacks moved messages.
func (s *shovelRun) measureResult(ctx context.Context) (shovelResult, error) {
	result := shovelResult{movedCount: s.reportedCount, maxDuplicateCount: s.maxUnackedCount()}
	final, err := s.fetchFinalCounts(ctx)
	if err != nil {
		return result, fmt.Errorf("cannot count the queues after the shovel ended: %w; check %q and %q before you rerun the command",
			err, s.source.Info.Name, s.destination.Name)
	}
	result.remainingCount = new(int64(final.source.Ready))
	removedCount := int64(s.initial.source.Ready - final.source.Ready)
	addedCount := int64(final.destination.Ready - s.initial.destination.Ready)
	isOnlyConsumer := s.initial.source.Consumers == 0 && final.source.Consumers == 0 && s.source.Settings.TTL == nil
	isBalanced := removedCount == addedCount && !s.hasDestinationConsumers
	isPlannedCountRemoved := s.hasDisappeared && s.followDuration == 0 && removedCount == s.plannedCount
	switch {
	case isOnlyConsumer && removedCount >= 0 && (isBalanced || isPlannedCountRemoved):
		result.movedCount, result.isCountKnown = removedCount, true
	case s.protocol == protocolLocal:
		result.movedCount, result.isCountKnown = s.countLocalArrivals(addedCount)
	default:
		result.movedCount, result.isCountKnown = s.waitForPublishCount(ctx)
	}
	if !result.isCountKnown && isOnlyConsumer {
		result.movedCount = max(result.movedCount, removedCount)
	}
	// A duplicate is a message that was published and then requeued in the source.
	result.maxDuplicateCount = min(s.maxUnackedCount(), *result.remainingCount)
	if result.isCountKnown && (isOnlyConsumer && result.movedCount == removedCount || s.hasReachedPlannedCount(result)) {
		result.maxDuplicateCount = 0
	}
	result.isReconciled, err = s.reconcileDestination(ctx, result, addedCount)
	slog.Debug("reconciled the shovel", "moved", result.movedCount, "removed", removedCount, "added", addedCount, "error", err)
	return result, err
}

// countLocalArrivals returns the number of messages that a local shovel moved, which no exchange counts, and whether that number is final.
// addedCount is the increase of the destination's ready count.
func (s *shovelRun) countLocalArrivals(addedCount int64) (count int64, isFinal bool) {
	minCount := max(0, s.reportedCount-s.maxUnackedCount()) // The status includes the messages in flight.
	isDestinationIdle := !s.hasDestinationConsumers && !isDestinationInUse(s.destination)
	switch {
	case isDestinationIdle && addedCount >= minCount && s.followDuration > 0:
		return addedCount, true
	case isDestinationIdle && addedCount >= minCount:
		return min(addedCount, s.plannedCount), true
	case s.isDrained:
		return s.reportedCount, true
	case s.hasDisappeared && s.followDuration == 0 && float64(s.plannedCount-s.reportedCount) <= maxLocalShovelRate*s.statusGap.Seconds():
		return s.plannedCount, true // It disappeared when it was due to delete itself.
	}
	return minCount, false
}

// waitForPublishCount returns the number of messages that the shovel published to the forwarding exchange, and whether
// that number is final. The queues' depths do not show it if applications use them during the move.
func (s *shovelRun) waitForPublishCount(ctx context.Context) (count int64, isFinal bool) {
	var counter management.NullInt64
	isBounded := s.followDuration == 0
	s.job.Control.SetWaitReason("waiting for the statistics to count the shovel's messages")
	defer s.job.Control.SetWaitReason("")
	_, err := wait.Until(ctx, shovelStatisticsPollInterval, management.StatisticsLag, func() (_ bool, err error) {
		counter, err = s.job.Client.FetchExchangePublishCount(ctx, routing.ForwardingExchangeName(s.destination.Name))
		return isBounded && counter.Value-s.initialPublishCount >= s.plannedCount, err
	})
	if err != nil || !counter.Valid {
		slog.Debug("cannot read the forwarding exchange's counter", "queue", s.destination.Name, "error", err)
		return s.reportedCount, false
	}
	count = max(s.reportedCount, counter.Value-s.initialPublishCount)
	if isBounded {
		count = min(count, s.plannedCount)
	}
	return count, true
}

// reconcileDestination compares the moved count with addedCount, the increase of the destination's ready count.
// The result is nil if messages can leave the destination without being lost.
func (s *shovelRun) reconcileDestination(ctx context.Context, result shovelResult, addedCount int64) (isReconciled *bool, err error) {
	missingCount := result.movedCount - addedCount
	if missingCount <= 0 && result.isCountKnown {
		return new(true), nil
	}
	settings := s.destination.Settings
	mayExpire := settings.TTL != nil || settings.DeadLetterExchange != nil
	if missingCount > 0 && !s.hasDestinationConsumers && !mayExpire && !s.mayHaveDelivered(ctx) {
		return new(false), fmt.Errorf("%w: the shovel moved %s to queue %q, whose ready count is short by %s. "+
			"It was purged, or a limit or TTL dropped messages; check the broker's log and the queue's policies before you move more",
			move.ErrMessagesMissing, text.FormatPlural(result.movedCount, "message"), s.destination.Name, text.FormatCount(missingCount))
	}
	return isReconciled, nil
}

// mayHaveDelivered waits for the statistics, which also count basic.get and consumers that lasted less than one poll.
func (s *shovelRun) mayHaveDelivered(ctx context.Context) bool {
	countDeliveries := func(queue management.Queue) int64 {
		return queue.Stats.Deliver + queue.Stats.DeliverNoAck + queue.Stats.Get + queue.Stats.GetNoAck
	}
	hasDelivered, err := wait.Until(ctx, shovelStatisticsPollInterval, management.StatisticsLag, func() (bool, error) {
		queue, err := s.job.Client.FetchQueue(ctx, s.destination.Name)
		return countDeliveries(queue) > countDeliveries(s.destination.Info), err
	})
	debuglog.IgnoreError("fetch the delivery counters of the destination", err)
	return hasDelivered || err != nil
}

func (s *shovelRun) hasReachedPlannedCount(result shovelResult) bool {
	return s.followDuration == 0 && result.movedCount >= s.plannedCount
}

// checkCompletion returns an error unless the counts show that the shovel did what was planned.
func (s *shovelRun) checkCompletion(result shovelResult) error {
	switch {
	case s.followDuration > 0 && s.hasDisappeared:
		return errors.New("the shovel was deleted before --for had passed; rerun the command to continue")
	case s.followDuration > 0, s.hasReachedPlannedCount(result), *result.remainingCount == 0:
		return nil
	case !result.isCountKnown:
		return fmt.Errorf("the shovel has ended, and the broker's counts do not show that it moved all %s; check queue %q, then rerun the command",
			text.FormatPlural(s.plannedCount, "message"), s.destination.Name)
	case s.hasDisappeared:
		return fmt.Errorf("the shovel was deleted after %s of %s; rerun the command to move the rest",
			text.FormatCount(result.movedCount), text.FormatPlural(s.plannedCount, "message"))
	}
	return errors.New("the shovel stalled, and its unacked messages were requeued; rerun the command to move the rest")
}

func (s *shovelRun) describeResult(result shovelResult, o *action.Outcome) {
	o.Moved, o.Remaining, o.Duplicates, o.Reconciled = result.movedCount, result.remainingCount, result.maxDuplicateCount, result.isReconciled
	o.To = map[string]int64{s.destination.Name: o.Moved}
	movedPhrase := text.FormatPlural(o.Moved, "message")
	if !result.isCountKnown {
		movedPhrase = fmt.Sprintf("an unknown number of messages (at least %s)", text.FormatCount(o.Moved))
	}
	o.Summary = fmt.Sprintf("The cluster's shovel forwarded %s to %s", movedPhrase, s.destination.Name)
	if o.Remaining != nil {
		o.Summary += fmt.Sprintf("; %s left in %s", text.FormatCount(*o.Remaining), s.source.Info.Name)
	}
	o.Summary += "."
	if s.job.Router().MustPersist(s.destination) {
		o.Notes = append(o.Notes, "All messages were published as persistent: the quorum queue kept them on disk, "+
			"and a classic queue would lose transient ones in a restart.")
	}
	o.Notes = append(o.Notes, describeDuplicates(o)...)
}
