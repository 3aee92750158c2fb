package expression

import (
	"cmp"
	"errors"
	"sync"
)

// Failures summarizes the calls of Eval and Matches since the last Reset. A missing value is not a failure.
type Failures struct {
	EvaluationCount, FailureCount int64
	// First is the error of the first failed evaluation, or nil.
	First error
	// UnreadableCount is the number of evaluations that read an *UnreadableError, and FirstUnreadable is the first such error.
	// FailureCount and First exclude them.
	UnreadableCount int64
	FirstUnreadable error
	// Limit is the error of the evaluation that exceeded a limit, or nil. Every later evaluation returns it at once.
	Limit error
}

// failureLog is safe for concurrent use.
type failureLog struct {
	mu       sync.Mutex
	failures Failures
	onLimit  func(error)
}

// Failures returns what has been recorded.
func (l *failureLog) Failures() Failures {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failures
}

// Reset clears the counts and the first error, before the same inputs are evaluated again. An exceeded limit remains.
func (l *failureLog) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures = Failures{Limit: l.failures.Limit}
}

// TakeUnreadable returns FirstUnreadable, and clears it and its count. The caller reports the error instead.
func (l *failureLog) TakeUnreadable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.failures.FirstUnreadable
	l.failures.FirstUnreadable, l.failures.UnreadableCount = nil, 0
	return err
}

// OnLimit registers a callback for the first evaluation that exceeds a limit. It must not call the program.
func (l *failureLog) OnLimit(callback func(error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onLimit = callback
}

func (l *failureLog) recordEvaluation(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures.EvaluationCount++
	if err == nil {
		return
	}
	if _, isUnreadable := errors.AsType[*UnreadableError](err); isUnreadable {
		l.failures.UnreadableCount++
		l.failures.FirstUnreadable = cmp.Or(l.failures.FirstUnreadable, err)
		return
	}
	l.failures.FailureCount++
	if l.failures.First == nil {
		l.failures.First = err
	}
	if l.failures.Limit == nil && errors.Is(err, ErrLimit) {
		l.failures.Limit = err
		if l.onLimit != nil {
			l.onLimit(err)
		}
	}
}
