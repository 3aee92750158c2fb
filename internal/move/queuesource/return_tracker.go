package queuesource

import (
	"maps"
	"time"
)

// A message is confirmed as failing after minReturnCount returns within a span of at least minReturnSpan, which a transient
// failure rarely lasts, or after minSlowReturnCount returns that span minSlowReturnSpan.
const (
	minReturnCount     = 3
	minReturnSpan      = 700 * time.Millisecond
	minSlowReturnCount = 2
	minSlowReturnSpan  = 4 * time.Second
	// minSolitaryReturnCount of the returns must be without other messages. One could be the tail of a delayed group.
	minSolitaryReturnCount = 2

	// outageAllowance is how many more messages may be taken than the consumers have finished.
	outageAllowance = 20
	// maxSampleCount bounds the fingerprints that one cycle keeps in order to measure the consumers' progress.
	maxSampleCount = 10_000
)

// returnTracker has the evidence that consumers fail on a message, and that they finish others. Its zero value is valid.
type returnTracker struct {
	returns map[string]*returnHistory
	// seen has the first fingerprints of the current cycle, and previouslySeen those of the cycle before.
	seen, previouslySeen map[string]bool
	takenCount           int64
	// finishedCount is the number of released messages that the next cycle did not see again.
	finishedCount int64
}

type returnHistory struct {
	count, solitaryCount int
	firstAt, lastAt      time.Time
	// hasTwin is set if a new message had the same fingerprint. The returns may then be those of different messages.
	hasTwin bool
}

func (t *returnTracker) recordSeen(fingerprint string, isRedelivered bool) {
	if t.seen == nil {
		t.seen = map[string]bool{}
	}
	if len(t.seen) < maxSampleCount || t.previouslySeen[fingerprint] {
		t.seen[fingerprint] = true
	}
	if history := t.returns[fingerprint]; history != nil && !isRedelivered {
		history.hasTwin = true
	}
}

func (t *returnTracker) recordReturn(fingerprint string, isSolitary bool, now time.Time) {
	if t.returns == nil {
		t.returns = map[string]*returnHistory{}
	}
	history := t.returns[fingerprint]
	if history == nil {
		history = &returnHistory{firstAt: now}
		t.returns[fingerprint] = history
	}
	history.count++
	history.lastAt = now
	if isSolitary {
		history.solitaryCount++
	}
}

func (t *returnTracker) isConfirmed(fingerprint string) bool {
	history := t.returns[fingerprint]
	if history == nil || history.solitaryCount < minSolitaryReturnCount {
		return false
	}
	span := history.lastAt.Sub(history.firstAt)
	return history.count >= minReturnCount && span >= minReturnSpan || history.count >= minSlowReturnCount && span >= minSlowReturnSpan
}

func (t *returnTracker) isOutageLikely() bool { return t.takenCount >= outageAllowance+t.finishedCount }

// endCycle reports whether the consumers finished none of the messages that the previous cycle released.
func (t *returnTracker) endCycle() (isStalled bool) {
	var finishedCount, waitingCount int64
	for fingerprint := range t.previouslySeen {
		if t.seen[fingerprint] {
			waitingCount++
		} else if t.returns[fingerprint] == nil {
			finishedCount++
		}
	}
	t.finishedCount += finishedCount
	t.previouslySeen, t.seen = t.seen, nil
	maps.DeleteFunc(t.returns, func(fingerprint string, history *returnHistory) bool {
		return history.hasTwin && !t.isConfirmed(fingerprint)
	})
	return finishedCount == 0 && waitingCount > 0
}
