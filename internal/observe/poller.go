package observe

import (
	"context"
	"log/slog"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
)

// Poller fetches snapshots repeatedly, and increases the delay between them when the broker is slow or unreachable.
type Poller struct {
	Observer *Observer
	Interval time.Duration

	lastSnapshot  *diagnose.Snapshot
	lastFetchedAt time.Time
	nextDelay     time.Duration
}

const (
	// delayPerFetchDuration multiplies the duration of a poll, so that a slow API spends at most 10% of its time on this client.
	delayPerFetchDuration = 9
	// maxPollDelay caps that delay, unless Interval is longer.
	maxPollDelay = time.Minute
	// maxRetryDelay caps the delay that doubles after each failed poll.
	maxRetryDelay = 15 * time.Second
)

// Poll fetches one snapshot. On failure it returns the error and the last successful snapshot, if any, with Late set.
func (p *Poller) Poll(ctx context.Context) (*diagnose.Snapshot, error) {
	start := time.Now()
	snapshot, err := p.Observer.FetchSnapshot(ctx)
	delay := min(max(p.Interval, delayPerFetchDuration*time.Since(start)), max(p.Interval, maxPollDelay))
	if err == nil {
		p.lastSnapshot, p.lastFetchedAt, p.nextDelay = snapshot, time.Now(), delay
		return snapshot, nil
	}
	p.nextDelay = max(delay, min(2*p.nextDelay, maxRetryDelay))
	slog.Debug("retry", "operation", "fetch snapshot", "delay", p.nextDelay, "error", err)
	return p.LastSnapshot(), err
}

// LastSnapshot returns the last successful snapshot with Late set to its age, or nil if there is none.
func (p *Poller) LastSnapshot() *diagnose.Snapshot {
	if p.lastSnapshot == nil {
		return nil
	}
	stale := *p.lastSnapshot
	stale.Late = time.Since(p.lastFetchedAt)
	return &stale
}

// NextDelay returns the time to wait before the next Poll.
func (p *Poller) NextDelay() time.Duration { return p.nextDelay }
