package move

import (
	"context"
	"math"
	"time"

	"github.com/spillway-mq/spillway/internal/routing"
)

// A rate-limited move fetches about this much work at a time, so that messages are not held long before they are sent.
const (
	fetchAheadSeconds    = 0.5
	fetchAheadRoundTrips = 6
	minIdleFetchSize     = 16
)

// maxRewrittenBatchBytes bounds the memory of a batch's rewritten bodies, which the source's own bound does not include.
const maxRewrittenBatchBytes = 8 << 20

// batch is the unit that the fetcher passes to the sender.
type batch struct {
	transfers []*transfer
	// isOrderScan is set if the messages were fetched only to preserve the order of the source.
	isOrderScan bool
}

// fetcher is the first stage. It fetches and selects messages, one batch ahead of the sender.
type fetcher struct {
	move     *Move
	reader   Reader
	retainer *retainer
	window   *window
	output   chan<- batch
	abort    func(error)

	maxScanCount   int64
	followDeadline time.Time
	// selectedCount includes the messages that earlier sessions moved.
	selectedCount int64
	counts        fetchCounts

	rewrittenBatchBytes int
	// spool serves the current batch, and previousSpool the one that the sender has. Alternating them lets each be reused.
	spool, previousSpool *Spool
}

type fetchCounts struct {
	deliveryCount  int64
	skippedCount   int64
	problems       []*routing.Problem
	isOrderChanged bool
}

// run returns an error if the session ended before every message was passed to the sink.
func (f *fetcher) run(ctx context.Context) (fetchCounts, error) {
	defer close(f.output)
	err := f.fetchAndSelect(ctx)
	if err != nil && !isHoldLimit(err) {
		f.abort(err)
	}
	f.waitForSender()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	f.counts.isOrderChanged = !scanToPreserveOrder(ctx, f.reader, f.move.Control, func(deliveries []Delivery) {
		f.output <- batch{transfers: newTransfers(deliveries), isOrderScan: true}
	})
	return f.counts, err
}

// waitForSender returns when the sender has handled every earlier batch. The channel is unbuffered.
func (f *fetcher) waitForSender() { f.output <- batch{} }

func newTransfers(deliveries []Delivery) []*transfer {
	transfers := make([]*transfer, len(deliveries))
	for i, delivery := range deliveries {
		transfers[i] = &transfer{delivery: delivery}
	}
	return transfers
}

func (f *fetcher) fetchAndSelect(ctx context.Context) error {
	for ctx.Err() == nil {
		demand := Demand{MaxCount: f.nextFetchSize(), ExpectedAckCount: f.expectedMoveCount(), FollowDeadline: f.followDeadline}
		if demand.MaxCount == 0 {
			return nil
		}
		deliveries, err := f.reader.Fetch(ctx, demand)
		if len(deliveries) == 0 && (err != nil || f.move.Follow == 0) {
			return err
		}
		transfers := newTransfers(deliveries)
		if err == nil {
			transfers, err = f.selectBatch(ctx, transfers)
		} else {
			f.counts.deliveryCount += int64(len(transfers))
		}
		if err != nil {
			f.abort(err)
		}
		f.output <- batch{transfers: transfers}
	}
	return nil
}

// selectBatch sets the decision of each transfer, and returns those that the sender has to handle.
func (f *fetcher) selectBatch(ctx context.Context, transfers []*transfer) ([]*transfer, error) {
	// Consumers must not wait for unselected messages that are queued behind throttled ones.
	retainsEarly := f.reader.HasConsumers() && !f.move.ThrottlesRetained
	f.rewrittenBatchBytes = 0
	f.spool, f.previousSpool = f.previousSpool, f.spool
	remaining := transfers[:0]
	var err error
	for _, t := range transfers {
		f.counts.deliveryCount++
		isDecided := err == nil && ctx.Err() == nil && (f.move.Limit == 0 || f.selectedCount < f.move.Limit)
		if isDecided {
			err = f.selectTransfer(ctx, t)
		}
		if isDecided && err == nil && !t.IsSelected && retainsEarly {
			err = f.retainer.retainTransfer(ctx, t, false)
			continue
		}
		remaining = append(remaining, t)
	}
	f.move.Control.reportScanned(f.counts.deliveryCount, f.counts.skippedCount)
	return remaining, err
}

func (f *fetcher) selectTransfer(ctx context.Context, t *transfer) (err error) {
	t.source, t.Decision, err = loadAndSelect(ctx, f.move.Select, t.delivery, f.counts.deliveryCount)
	t.unloadSource()
	switch {
	case err != nil:
		return err
	case t.IsSelected:
		f.selectedCount++
		return f.boundRewrittenBytes(t)
	case t.Problem != nil:
		f.counts.problems = addProblem(f.counts.problems, t.Problem, t.source.MessageId)
	}
	f.counts.skippedCount++
	return nil
}

// boundRewrittenBytes spools the rewritten body of t if those of the batch exceed maxRewrittenBatchBytes.
func (f *fetcher) boundRewrittenBytes(t *transfer) error {
	if t.rewritten == nil {
		return nil
	}
	f.rewrittenBatchBytes += t.rewritten.size
	if f.rewrittenBatchBytes <= maxRewrittenBatchBytes {
		return nil
	}
	return t.spoolRewrittenBody(f.spool)
}

// nextFetchSize returns the number of messages to ask for, or 0 at the end of the session.
func (f *fetcher) nextFetchSize() int {
	size := f.maxScanCount - f.counts.deliveryCount
	if f.move.Follow > 0 {
		if !time.Now().Before(f.followDeadline) {
			return 0
		}
		size = math.MaxInt32
	}
	hasSkipped := f.counts.skippedCount > 0
	if f.move.Limit > 0 {
		size = min(size, estimateFetchSize(f.move.Limit-f.selectedCount, f.counts.deliveryCount, hasSkipped))
	}
	hasConsumers := f.reader.HasConsumers()
	if rate := f.move.Throttle.Rate(); rate > 0 && (!hasSkipped || hasConsumers || f.move.ThrottlesRetained) {
		ahead := max(1, rate*max(fetchAheadSeconds, fetchAheadRoundTrips*f.window.minRoundTrip().Seconds()))
		if !hasConsumers {
			ahead = max(ahead, minIdleFetchSize)
		}
		size = min(size, int64(ahead))
	}
	return clampCount(size)
}

// estimateFetchSize returns the batch size with which to find missingCount more matches.
// After a skip the distance to the next match is unknown, so the number of messages read is doubled.
func estimateFetchSize(missingCount, readCount int64, hasSkipped bool) int64 {
	if missingCount > 0 && hasSkipped {
		return max(missingCount, readCount)
	}
	return missingCount
}

// expectedMoveCount returns the number of messages still to move if none is skipped, or 0 once one has been.
func (f *fetcher) expectedMoveCount() int {
	if f.counts.skippedCount > 0 {
		return 0
	}
	count := f.maxScanCount - f.counts.deliveryCount
	if f.move.Limit > 0 {
		count = min(count, f.move.Limit-f.selectedCount)
	}
	return clampCount(count)
}

func clampCount(count int64) int { return int(max(0, min(count, math.MaxInt32))) }
