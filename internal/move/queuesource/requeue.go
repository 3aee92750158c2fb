package queuesource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// closeTimeout drops the connection if the broker stops replying during Close.
	closeTimeout = time.Minute
	// A requeue counts as finished when the ready count has not changed for requeueStallTimeout.
	// Such waits add up to at most maxRequeueStall.
	requeueStallTimeout    = 2 * time.Second
	maxRequeueStall        = 30 * time.Second
	maxRequeuePollInterval = 50 * time.Millisecond
	// verifyTimeout is the further time that a short ready count has to rise before messages count as missing.
	verifyTimeout = 8 * time.Second

	// A channel with 32 commands on their way to a quorum queue buffers further acks, and drops them if it closes.
	maxUnbufferedAckFrames = 24
	minAckDrainDelay       = 250 * time.Millisecond
	maxAckDrainDelay       = 3 * time.Second

	// On a high-latency link, this many channels of a classic queue are closed together, closeSpacing apart.
	concurrentCloseCount = 8
	closeSpacing         = 2 * time.Millisecond
	// On a high-latency link, the first count follows a channel.close after the round trip time divided by this.
	earlyCountDivisor = 5
)

func (r *reader) Close() (summary move.ReadSummary, err error) {
	r.isEnding.Store(true)
	for _, stop := range r.stopMonitors {
		stop()
	}
	defer r.spool.Close()
	defer r.tail.close()
	watchdog := time.AfterFunc(closeTimeout, r.conn.Abort)
	defer watchdog.Stop()
	maxLostAckCount := int64(move.MaxInFlightCount)
	if active := r.activeSubscription; active != nil {
		active.stopCreditRenewal()
		<-active.received
		maxLostAckCount = max(maxLostAckCount, int64(active.prefetch))
	}
	rescueErr := r.rescueAtLimitMessages(&summary)
	close(r.closing)
	r.subscriptions.Wait()
	r.scheduleNextPass()
	r.reportRetainProblems(&summary)
	heldCount, markerErr := r.channels.unackedCount(), r.writeRequeueMarker()
	summary.MayBeStranded = r.isQuorum() && r.Count.Consumers == 0 && r.initialCount.Consumers > 0

	r.Report = Report{HasSeenAtLimit: r.limits.hasSeenAtLimit.Load()}
	retainedCount := r.channels.unackedCount() + r.tail.publishedCount.Load() - r.tail.refetchedCount.Load()
	count, requeueErr := r.requeueUnacked(func() { watchdog.Reset(closeTimeout) })
	if requeueErr != nil || r.hasFailed.Load() {
		r.conn.Abort()
		r.hasLostConnection = true
		r.markUnreadableMessage()
		ackCount := r.ackCount.Load()
		summary.UnconfirmedAckCount = min(ackCount, max(ackCount-r.ackCountAtFetch[0], maxLostAckCount))
		return summary, errors.Join(rescueErr, fmt.Errorf("the connection to queue %q was lost", r.Name()))
	}
	if markerErr != nil {
		summary.Notes = append(summary.Notes, r.waitForRequeueStatistics(heldCount, markerErr))
	}
	if err := r.updateDeliveryMarker(int64(count.Ready)); err != nil {
		summary.Notes = append(summary.Notes, fmt.Sprintf("The delivery counts could not be recorded for later scans: %s.", brokererr.ReplyText(err)))
	}
	r.Report.CanAutoRepublish = r.isAutoRepublishCandidate() && int64(count.Ready) == r.hold.count.Load()
	if rescueErr == nil && summary.DuplicateCount == 0 {
		count, rescueErr = r.verifyRetained(count, retainedCount)
	}
	summary.RemainingCount, summary.IsVerified = new(int64(count.Ready)), int64(count.Ready) >= retainedCount
	return summary, rescueErr
}

// scheduleNextPass decides how a session that follows this one treats unselected messages.
func (r *reader) scheduleNextPass() {
	hasFinishedPass := r.hasFollowed && !r.hasInterrupted.Load() && (r.tail.isInProgress() || r.hasSeenEmpty.Load())
	r.republishesNextPass = !hasFinishedPass && (r.tail.isEnabled.Load() || r.hasReachedHoldLimit.Load())
	r.passDelay = 0
	if hasFinishedPass {
		r.passDelay = minPassInterval
	}
}

func (r *reader) reportRetainProblems(summary *move.ReadSummary) {
	first := r.tail.problem.Load()
	if first == nil || r.Mode == ReadOnly {
		return
	}
	problem := *first
	problem.Count = r.tail.problemCount.Load()
	summary.RetainProblems = append(summary.RetainProblems, &problem)
	if r.Mode == Hold {
		summary.Notes = append(summary.Notes, fmt.Sprintf("%s could not be republished, and were requeued ahead of the others: %s.",
			text.FormatPlural(problem.Count, "message"), problem.Text))
	}
}

// requeueUnacked closes the channels in the order that preserves the queue's, and returns the count once their messages are ready.
func (r *reader) requeueUnacked(reportProgress func()) (broker.Count, error) {
	r.channels.closeUnused()
	count, err := r.Client.FetchVerifiedCount(context.Background(), r.conn, r.Info)
	if err != nil {
		return count, err
	}
	isShared := r.initialCount.Consumers > 0 || r.HasConsumers()
	mayLeave := isShared || r.Settings.DelayedRetry
	countsEarly := !mayLeave && r.isHighLatency()
	channels, groupSize := r.channels.open, 1
	// A classic queue requeues each message to its position by walking past those ahead of it, so the newest go first.
	if !r.isQuorum() && !isShared {
		slices.Reverse(channels)
		if r.isHighLatency() {
			groupSize = concurrentCloseCount
		}
	}
	r.waitForBufferedAcks()
	stallBudget := maxRequeueStall
	for group := range slices.Chunk(channels, groupSize) {
		expectedReady := count.Ready
		var closes errgroup.Group
		for _, channel := range group {
			expectedReady += int(channel.unackedCount.Load())
			closes.Go(channel.amqp.Close)
			if groupSize > 1 {
				time.Sleep(closeSpacing)
			}
		}
		if count.Ready < expectedReady && countsEarly {
			// This count follows channel.close without waiting for the reply. If it is too early, waitForRequeue polls again.
			time.Sleep(time.Duration(r.minRoundTrip.Load()) / earlyCountDivisor)
			count, err = r.fetchCount(context.Background())
		}
		if err := cmp.Or(closes.Wait(), err); err != nil {
			return count, err
		}
		if count.Ready < expectedReady && mayLeave {
			count, err = r.fetchCount(context.Background())
		} else {
			count, err = r.waitForRequeue(count, expectedReady, &stallBudget)
		}
		if err != nil {
			return count, err
		}
		reportProgress()
	}
	return count, nil
}

// waitForBufferedAcks gives a quorum queue's channels time to send the acks that closing them would drop.
func (r *reader) waitForBufferedAcks() {
	mayBufferAcks := func(channel *consumerChannel) bool { return channel.ackFrameCount.Load() > maxUnbufferedAckFrames }
	if r.isQuorum() && slices.ContainsFunc(r.channels.open, mayBufferAcks) {
		time.Sleep(min(minAckDrainDelay+4*time.Duration(r.maxRoundTrip.Load()), maxAckDrainDelay))
	}
}

// waitForRequeue polls until the ready count reaches expectedReady or stalls. The broker requeues some time after a channel
// has closed, and must have finished before the next channel closes.
func (r *reader) waitForRequeue(count broker.Count, expectedReady int, stallBudget *time.Duration) (broker.Count, error) {
	changedAt := time.Now()
	for interval := time.Millisecond; count.Ready < expectedReady; interval = min(2*interval, maxRequeuePollInterval) {
		next, err := r.fetchCount(context.Background())
		if err != nil || next.Ready >= expectedReady {
			return next, err
		}
		if next.Ready != count.Ready {
			changedAt = time.Now()
		}
		count = next
		if stalled := time.Since(changedAt); stalled > min(requeueStallTimeout, *stallBudget) {
			*stallBudget -= stalled
			break
		}
		time.Sleep(interval)
	}
	return count, nil
}

// verifyRetained returns an error if an idle queue has fewer ready messages than were requeued and republished.
func (r *reader) verifyRetained(count broker.Count, retainedCount int64) (broker.Count, error) {
	mayLeave := r.HasConsumers() || r.Settings.TTL != nil || r.hold.hasTTL.Load() || r.hold.mayExpire.Load() || r.Settings.DelayedRetry ||
		r.Info.Stats.CompletionRate() > 0 && r.Info.Stats.GetSeries.Rate > 0
	slog.Debug("reconciling the source", "queue", r.Name(), "ready", count.Ready, "retained", retainedCount, "may_leave", mayLeave)
	if int64(count.Ready) >= retainedCount || mayLeave {
		return count, nil
	}
	isExplained, err := wait.Until(context.Background(), maxRequeuePollInterval, verifyTimeout, func() (_ bool, err error) {
		count, err = r.Client.FetchVerifiedCount(context.Background(), r.conn, r.Info)
		return int64(count.Ready) >= retainedCount || count.Consumers > 0, err
	})
	if isExplained || err != nil {
		return count, err
	}
	return count, move.NewPermanentError("%w: %s stayed in queue %q, and it has only %s ready. It was purged or polled, or a limit dropped them; "+
		"check the broker's log and the queue's policies",
		move.ErrMessagesMissing, text.FormatPlural(retainedCount, "message"), r.Name(), text.FormatCount(count.Ready))
}
