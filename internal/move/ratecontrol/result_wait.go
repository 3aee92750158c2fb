package ratecontrol

import "time"

const (
	// minResultWait is the time allowed for failures that no count announces: a quorum queue reports its
	// unacked messages only every 5 s, and a consumer may ack before it publishes a retry.
	minResultWait = time.Second
	// nextFailureTimeout is the wait for one more failure while the unacked count is unknown.
	nextFailureTimeout = 3 * time.Second
	// resultTimeout bounds the wait for consumers that are slow or hung.
	resultTimeout = 15 * time.Second
)

// resultSample is the state of a replay at one time after its last message was sent.
type resultSample struct {
	at time.Time
	// pendingCount is the number of messages in the destinations above their depth before the replay.
	pendingCount int64
	// includesUnacked is set if pendingCount includes the messages that consumers hold.
	includesUnacked bool
	// failedCount includes the failures that are only suspected.
	failedCount int64
}

// resultWait decides how long the end of a replay waits for the result of its last messages.
type resultWait struct {
	first, previous resultSample
	lastFailureAt   time.Time
}

func newResultWait(first resultSample) *resultWait {
	return &resultWait{first: first, previous: first, lastFailureAt: first.at}
}

// addSample reports whether the wait is over. It uses the pendingCount of the previous sample, because a
// message leaves its destination before it arrives in a failure queue.
func (w *resultWait) addSample(sample resultSample) (isDone bool) {
	previous := w.previous
	w.previous = sample
	if sample.failedCount > previous.failedCount {
		w.lastFailureAt = sample.at
	}
	switch elapsed := sample.at.Sub(w.first.at); {
	case elapsed < minResultWait:
		return false
	case elapsed >= resultTimeout:
		return true
	case previous.pendingCount == 0:
		return sample.includesUnacked || sample.failedCount == 0 || sample.at.Sub(w.lastFailureAt) >= nextFailureTimeout
	}
	completedCount := w.first.pendingCount - previous.pendingCount
	return completedCount > 0 && float64(sample.failedCount-w.first.failedCount) < maxFailureRatio*float64(completedCount)
}

// hasOnlyFailures reports whether every message has failed. For a canary that reached resultTimeout, it is
// enough that every message which left the destinations has failed.
func (w *resultWait) hasOnlyFailures(sentCount, failedCount int64) bool {
	isTimedOut := w.previous.at.Sub(w.first.at) >= resultTimeout
	settledCount := sentCount - w.previous.pendingCount
	return failedCount >= sentCount || isTimedOut && sentCount <= canaryCount && settledCount > 0 && failedCount >= settledCount
}
