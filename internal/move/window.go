package move

import (
	"context"
	"sync"
	"time"
)

// These bound what is sent and not yet acked, and therefore what a crash can duplicate.
const (
	maxWindowSize  = 4000
	minWindowSize  = 32
	maxWindowBytes = 16 << 20
	// windowDuration is the amount of work in flight at a limited rate.
	windowDuration = 80 * time.Millisecond
)

const (
	// MaxInFlightCount is the largest number of messages that a Sink can have unconfirmed.
	MaxInFlightCount = maxWindowSize
	// MessageOverheadBytes is the memory that a message uses in this process in addition to its body.
	MessageOverheadBytes = 1024
	// HighLatencyThreshold is the round trip from which larger batches are faster.
	HighLatencyThreshold = 15 * time.Millisecond
)

// window holds the transfers that are sent and not yet acked. It is safe for concurrent use.
type window struct {
	transfers chan *transfer

	mu           sync.Mutex
	released     chan struct{} // closed by the next release; nil if no goroutine waits
	count, bytes int
	size         int
	roundTrip    time.Duration // the shortest time from a send to its confirmation
}

func newWindow() *window { return &window{transfers: make(chan *transfer, maxWindowSize)} }

// sizeForRate returns the window size for a rate limit in messages per second, where 0 is no limit.
func (w *window) sizeForRate(rate float64) int {
	roundTrip := w.minRoundTrip()
	switch {
	case rate > 0:
		return int(min(max(rate*max(windowDuration, 2*roundTrip).Seconds(), minWindowSize), maxWindowSize))
	case roundTrip < HighLatencyThreshold:
		return maxWindowSize / 2 // A larger window only lengthens the broker's internal queues, which slows it.
	}
	return maxWindowSize
}

func (w *window) minRoundTrip() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roundTrip
}

func (w *window) recordRoundTrip(roundTrip time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.roundTrip == 0 || roundTrip < w.roundTrip {
		w.roundTrip = roundTrip
	}
}

// ackBatchSize returns the maximum number of confirmed messages to collect before they are acked.
func (w *window) ackBatchSize() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(1, w.size/4)
}

// acquireSlot blocks until t fits in a window of size messages. One transfer always fits.
func (w *window) acquireSlot(ctx context.Context, t *transfer, size int) error {
	bytes := t.memoryBytes()
	for {
		w.mu.Lock()
		w.size = size
		if w.count == 0 || w.count < size && w.bytes+bytes <= maxWindowBytes {
			w.count++
			w.bytes += bytes
			w.mu.Unlock()
			return nil
		}
		if w.released == nil {
			w.released = make(chan struct{})
		}
		released := w.released
		w.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *window) releaseSlots(transfers ...*transfer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range transfers {
		w.count--
		w.bytes -= t.memoryBytes()
	}
	if w.released != nil {
		close(w.released)
		w.released = nil
	}
}
