package queuesource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway-mq/spillway/internal/archive"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// rescueTimeout bounds the republishing of all at-limit messages when a reader closes.
	rescueTimeout       = 15 * time.Second
	rescueRetryInterval = 250 * time.Millisecond
)

// ErrAtDeliveryLimit ends a scan that has fetched a message at its delivery limit.
var ErrAtDeliveryLimit = errors.New("a message is at its delivery limit")

// deliveryLimitState protects messages from a quorum queue's delivery limit. Each requeue adds 1 to a message's
// delivery count, and the broker drops or dead-letters a message whose count exceeds the limit.
type deliveryLimitState struct {
	// limit is nil if the queue has none.
	limit atomic.Pointer[int64]
	// isHeadNearLimit is set if a requeue makes the first message reach half of the limit.
	isHeadNearLimit atomic.Bool
	hasSeenAtLimit  atomic.Bool
	// maxCountAfterRequeue is the highest delivery count among the held messages, once they are requeued.
	maxCountAfterRequeue atomic.Int64
	// inUseCount is the number of at-limit deliveries that Fetch has returned and that are not released.
	inUseCount sync.WaitGroup

	mu sync.Mutex
	// atLimit has the deliveries that a requeue would drop, in order. The rescue file has a copy of each.
	atLimit    []*delivery
	rescueFile *archive.Writer
	rescuePath string
}

// IsNearDeliveryLimit reports whether deliveryCount leaves the consumers at most half of limit.
func IsNearDeliveryLimit(deliveryCount, limit int64) bool { return 2*deliveryCount >= limit }

// nearLimitBatchSize bounds a batch of messages that are near their delivery limit. A kill adds 1 to the count of every
// prefetched message, so repeated kills would take a large batch past the limit faster than it is moved.
const nearLimitBatchSize = 64

// isNearLimit reports whether a move's next messages may be near their delivery limit, judging by last and by the marker.
// A session that holds messages is exempt, since each of its batches uses a channel.
func (r *reader) isNearLimit(last *delivery) bool {
	limit, deliveryCount := r.limits.limit.Load(), last.deliveryCount
	if last.isRedelivered {
		deliveryCount = max(deliveryCount, r.Marker.DeliveryCount)
	}
	isNear := limit != nil && deliveryCount > 0 && (IsNearDeliveryLimit(deliveryCount, *limit) || r.hasMarkedNearLimit)
	return isNear && r.Mode != ReadOnly && r.hold.count.Load() == 0
}

// trackDeliveryCount sets d.isAtLimit. It syncs such a message to the rescue file before anything else is done with it.
func (r *reader) trackDeliveryCount(d *delivery) error {
	l := &r.limits
	limit := l.limit.Load()
	if limit == nil {
		return nil
	}
	if d.index == 1 && IsNearDeliveryLimit(d.deliveryCount+1, *limit) {
		l.isHeadNearLimit.Store(true)
		if r.Mode == Hold {
			r.tail.isEnabled.Store(true)
		}
	}
	if d.deliveryCount < *limit {
		return nil
	}
	d.isAtLimit = true
	l.hasSeenAtLimit.Store(true)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.atLimit = append(l.atLimit, d)
	if err := r.saveToRescueFile(d); err != nil {
		return move.NewPermanentError("cannot save a message that is at its delivery limit: %w", err)
	}
	return nil
}

func (r *reader) saveToRescueFile(d *delivery) (err error) {
	l := &r.limits
	if l.rescueFile == nil {
		l.rescuePath = fmt.Sprintf("%s-%d.jsonl", r.RescuePathPrefix, r.openedAt.UnixMilli())
		if err := os.MkdirAll(filepath.Dir(l.rescuePath), 0o700); err != nil {
			return err
		}
		l.rescueFile, err = archive.Create(l.rescuePath)
		if err != nil {
			return err
		}
	}
	synced, err := l.rescueFile.Append(&d.message)
	if err != nil {
		return err
	}
	return synced.Wait()
}

// untrackAtLimitMessage is called when a copy of d has been confirmed.
func (r *reader) untrackAtLimitMessage(d *delivery) error {
	if !d.isAtLimit {
		return nil
	}
	l := &r.limits
	l.mu.Lock()
	defer l.mu.Unlock()
	l.atLimit = slices.DeleteFunc(l.atLimit, func(other *delivery) bool { return other == d })
	if len(l.atLimit) > 0 || l.rescueFile == nil {
		return nil
	}
	return l.rescueFile.Truncate()
}

func (l *deliveryLimitState) countFetched(d *delivery) {
	if d.isAtLimit {
		l.inUseCount.Add(1)
	}
}

func (l *deliveryLimitState) countReleased(d *delivery) {
	if d.isAtLimit {
		l.inUseCount.Done()
	}
}

func (l *deliveryLimitState) recordRequeue(d *delivery) {
	for {
		highest := l.maxCountAfterRequeue.Load()
		if highest > d.deliveryCount || l.maxCountAfterRequeue.CompareAndSwap(highest, d.deliveryCount+1) {
			return
		}
	}
}

// waitForAtLimitMessages keeps a crash from dropping more than one batch. It ends a scan at the first such message.
func (r *reader) waitForAtLimitMessages() error {
	if !r.limits.hasSeenAtLimit.Load() {
		return nil
	}
	if r.Mode == ReadOnly {
		return ErrAtDeliveryLimit
	}
	r.limits.inUseCount.Wait()
	return nil
}

// rescueAtLimitMessages republishes the at-limit messages that are still unacked, even if the connection was lost.
// It keeps the rescue file only if that fails.
func (r *reader) rescueAtLimitMessages(summary *move.ReadSummary) error {
	l := &r.limits
	var lastErr error
	rescuedCount := 0
	ctx, cancel := context.WithTimeout(context.Background(), rescueTimeout)
	defer cancel()
	for _, d := range slices.Clone(l.atLimit) {
		err := r.rescueMessage(ctx, d, summary)
		if err != nil {
			slog.Debug("cannot republish a message at its delivery limit", "queue", r.Name(), "index", d.index, "error", err)
			lastErr = err
			continue
		}
		rescuedCount++
	}
	if rescuedCount > 0 {
		summary.Notes = append(summary.Notes, fmt.Sprintf("Published %s at the delivery limit to the tail of queue %q, "+
			"because a requeue would have dropped them.", text.FormatPlural(rescuedCount, "message"), r.Name()))
	}
	if l.rescueFile == nil {
		return lastErr
	}
	closeErr := l.rescueFile.Close()
	if len(l.atLimit) == 0 {
		debuglog.IgnoreError("close the empty rescue file", closeErr)
		return os.Remove(l.rescuePath)
	}
	return move.PermanentError{Err: errors.Join(closeErr,
		fmt.Errorf("%s at the delivery limit could not be republished (%w), so the broker may have dropped them; `%s` publishes them again",
			text.FormatPlural(len(l.atLimit), "message"), lastErr, text.ShellJoin("spillway", "restore", l.rescuePath, "--to", r.Name(), "--allow", "no-consumers")))}
}

// rescueMessage republishes d and acks the original. It makes at least one attempt, and retries until ctx ends.
func (r *reader) rescueMessage(ctx context.Context, d *delivery, summary *move.ReadSummary) error {
	var attemptErr error
	hasProblem := false
	publishCopy := func() error {
		r.tail.closePublisher()
		confirmation, err := r.republishDelivery(ctx, d)
		switch {
		case confirmation == nil && err == nil:
			hasProblem, err = true, errors.New(r.tail.problem.Load().Text)
		case err == nil:
			err = confirmation.Wait()
			if err != nil && !errors.Is(err, move.ErrNotAccepted) {
				summary.DuplicateCount++
			}
		}
		attemptErr = err
		return err
	}
	delays := wait.Backoff{Initial: rescueRetryInterval, Max: rescueRetryInterval}
	isTransient := func(error) bool { return !hasProblem }
	if wait.Retry(ctx, "republish a message at its delivery limit", delays, isTransient, publishCopy) != nil {
		return attemptErr // After a timeout Retry returns the cause of ctx, which does not say what failed.
	}
	d.channel.needsSingleAcks.Store(true)
	if err := r.Ack([]move.Delivery{d}); err != nil {
		debuglog.IgnoreError("ack a republished message at its delivery limit", err)
		summary.DuplicateCount++ // The broker may have dead-lettered the original.
	}
	return nil
}
