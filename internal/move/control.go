package move

import "sync/atomic"

// Control pauses a move, changes its rate and reads its progress. It is safe for concurrent use, and its zero value is valid.
type Control struct {
	isPaused      atomic.Bool
	requestedRate atomic.Pointer[float64]
	currentRate   atomic.Pointer[float64]
	waitReason    atomic.Pointer[string]

	movedCount, scannedCount, skippedCount, totalCount, failedCount atomic.Int64
	hasLimit                                                        atomic.Bool
}

// Progress is a snapshot of a running move or scan.
type Progress struct {
	Moved   int64 `json:"moved"`
	Scanned int64 `json:"scanned"`
	Skipped int64 `json:"skipped"`
	// Limited is set if Total is a limit, and not the queue's length.
	Limited bool `json:"limited"`
	// Total is the maximum number of messages to move, or 0 if it is unknown.
	Total int64 `json:"total"`
	// Bounced is the number of replayed messages that failed again.
	Bounced int64 `json:"bounced"`
	// Pace is the current rate limit in messages per second, or 0 if there is none.
	Pace   float64 `json:"pace"`
	Paused bool    `json:"paused"`
	// Waiting is the reason why nothing is being sent, or "".
	Waiting string `json:"waiting"`
}

// Pause pauses or resumes the move.
func (c *Control) Pause(isPaused bool) { c.isPaused.Store(isPaused) }

// IsPaused reports whether the operator has paused the move.
func (c *Control) IsPaused() bool { return c.isPaused.Load() }

// SetRate requests a new rate limit, where 0 is none. The context's max_rate still applies.
func (c *Control) SetRate(rate float64) {
	c.requestedRate.Store(&rate)
	c.currentRate.Store(&rate) // A second relative change must start from this one, even before the throttle has applied it.
}

// RequestedRate returns the last value passed to SetRate, or nil.
func (c *Control) RequestedRate() *float64 { return c.requestedRate.Load() }

// ReportRate publishes the rate limit in force.
func (c *Control) ReportRate(rate float64) { c.currentRate.Store(&rate) }

// ReportFailures publishes the number of replayed messages that failed again.
func (c *Control) ReportFailures(count int64) { c.failedCount.Store(count) }

// SetWaitReason publishes why the action is waiting. "" clears it.
func (c *Control) SetWaitReason(reason string) {
	if old := c.waitReason.Load(); old == nil || *old != reason {
		c.waitReason.Store(new(reason))
	}
}

// Report sets the moved and total counts.
func (c *Control) Report(movedCount, totalCount int64) {
	c.movedCount.Store(movedCount)
	c.totalCount.Store(totalCount)
}

func (c *Control) startPass(hasLimit bool) {
	c.hasLimit.Store(hasLimit)
	c.reportScanned(0, 0)
	c.SetWaitReason("")
}

func (c *Control) reportScanned(scannedCount, skippedCount int64) {
	c.scannedCount.Store(scannedCount)
	c.skippedCount.Store(skippedCount)
}

// Progress returns the current state.
func (c *Control) Progress() Progress {
	progress := Progress{Moved: c.movedCount.Load(), Scanned: c.scannedCount.Load(), Skipped: c.skippedCount.Load(), Limited: c.hasLimit.Load(),
		Total: c.totalCount.Load(), Bounced: c.failedCount.Load(), Paused: c.isPaused.Load()}
	if rate := c.currentRate.Load(); rate != nil {
		progress.Pace = *rate
	}
	if reason := c.waitReason.Load(); reason != nil {
		progress.Waiting = *reason
	}
	return progress
}
