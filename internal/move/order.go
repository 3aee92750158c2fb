package move

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

// After a cancellation, the order-preserving scan runs for orderScanInterval. It is extended to at most
// maxOrderScanIntervals while the pending count falls fast enough to finish.
const (
	orderScanInterval     = 4 * time.Second
	maxOrderScanIntervals = 4
	// A count below shortOrderScanCount gets every interval: the first batches are small, and on a slow link one batch can take a whole interval.
	shortOrderScanCount = 32768
)

// scanToPreserveOrder fetches the messages that reader needs to keep its order, and passes them to retain.
// It reports whether it fetched them all.
func scanToPreserveOrder(ctx context.Context, reader Reader, control *Control, retain func([]Delivery)) bool {
	var pendingCount atomic.Int64
	pendingCount.Store(int64(reader.PendingCount()))
	if pendingCount.Load() == 0 {
		return true
	}
	scanCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		waitForOrderScan(scanCtx, &pendingCount)
		cancel()
	})()
	defer control.SetWaitReason("")
	for count := pendingCount.Load(); count > 0; count = pendingCount.Load() {
		if scanCtx.Err() != nil {
			return false
		}
		control.SetWaitReason(fmt.Sprintf("reading up to %s more to preserve the queue's order", text.FormatCount(count)))
		deliveries, err := reader.Fetch(scanCtx, Demand{MaxCount: int(count), IsOrderScan: true})
		retain(deliveries)
		debuglog.IgnoreError("scan to preserve the order", err)
		if err != nil || len(deliveries) == 0 {
			return err == nil
		}
		pendingCount.Store(int64(reader.PendingCount()))
	}
	return true
}

// waitForOrderScan returns when the intervals are used up, or when the remaining ones will not be enough.
func waitForOrderScan(ctx context.Context, pendingCount *atomic.Int64) {
	previous := pendingCount.Load()
	for intervals := int64(maxOrderScanIntervals - 1); wait.Sleep(ctx, orderScanInterval) == nil && intervals > 0; intervals-- {
		current := pendingCount.Load()
		if current > max(shortOrderScanCount, intervals*(previous-current)) {
			return
		}
		previous = current
	}
}

func describeOrderChange(source Source) string {
	return fmt.Sprintf("Message order in queue %q may have changed: the scan that preserves it did not finish, "+
		"so the messages that were read are now behind the unread ones.", source.Name())
}
