package move

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// reconnectTimeout is how long a move tries to open a session after a connection is lost.
	reconnectTimeout = time.Minute
	// The delay between two attempts doubles from minReconnectDelay to maxReconnectDelay.
	minReconnectDelay = 200 * time.Millisecond
	maxReconnectDelay = 2 * time.Second
	// maxNoteCount bounds the notes of a move that reconnects many times.
	maxNoteCount = 20
)

// Move is the configuration of one move.
type Move struct {
	Source   Source
	Select   Selector
	Sink     Sink
	Throttle Throttle
	Control  *Control
	// Ledger may be nil.
	Ledger Ledger
	// Originals receives each moved message as it was fetched, and is synced before the ack. It may be nil.
	Originals Archive

	// Limit is the maximum number of messages to move, or 0 for no limit.
	Limit int64
	// Follow is how long to keep moving new arrivals. If it is 0, only the initial messages are read.
	Follow time.Duration
	// ThrottlesRetained applies the throttle to unselected messages too, for a source that republishes them.
	ThrottlesRetained bool
	// OnRestart is called before a session that reads skipped messages again. It may be nil.
	OnRestart func()
}

// Result is what a move did.
type Result struct {
	// InitialCount is the number of messages in the source at the start.
	InitialCount int64
	MovedCount   int64
	// SkippedCount is the number of messages that were read and not selected.
	SkippedCount int64
	// RepublishedCount is the number of unselected messages that were published back to the source.
	RepublishedCount int64
	// MaxDuplicateCount is an upper bound of the messages that now exist twice.
	MaxDuplicateCount int64
	// RemainingCount is the number of messages left in the source, or nil if it is unknown.
	RemainingCount *int64
	// MovedByDestination has the moved count of each destination queue.
	MovedByDestination map[string]int64
	Problems           []*routing.Problem
	// IsSourceVerified and RetainProblems are those of the last session's ReadSummary.
	IsSourceVerified bool
	RetainProblems   []*routing.Problem
	Notes            []string
}

// runner holds the state that outlasts a session.
type runner struct {
	*Move
	Result
	followDeadline time.Time
	hasOpened      bool
	hasReconnected bool
	// maxSurplusCount is the number of extra messages that the previous session may have left in the source.
	maxSurplusCount int64
}

// Run moves messages until the work is done, a permanent error occurs or ctx ends.
// After a lost connection it reconnects, provided that the last session made progress.
func (m *Move) Run(ctx context.Context) (Result, error) {
	r := &runner{Move: m, Result: Result{MovedByDestination: map[string]int64{}}}
	if m.Follow > 0 {
		r.followDeadline = time.Now().Add(m.Follow)
	}
	err := r.runSessions(ctx)
	return r.Result, err
}

func (r *runner) runSessions(ctx context.Context) error {
	lastOpenedAt := time.Now()
	delays := wait.Backoff{Initial: minReconnectDelay, Max: maxReconnectDelay}.NewSequence()
	for {
		session, err := r.runSession(ctx)
		switch {
		case err == nil && r.hasLateRequeues(session):
			slog.Debug("reopening the source for messages that were requeued late", "source", r.Source.Name(), "unread", r.countUnread())
			continue
		case err == nil:
			return r.checkSourceCount(session)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case isHoldLimit(err) && r.isLimitReached():
			return nil
		case isHoldLimit(err):
			slog.Debug("reopening the source after a hold limit", "source", r.Source.Name(), "reason", err)
			continue
		case isPermanent(err) || !r.hasOpened || session.isOpened && errors.Is(err, brokererr.ErrLimit):
			return err
		case session.fetched.deliveryCount > 0 && session.acked.movedCount+session.acked.republishedCount == 0:
			// Another attempt would spend one more delivery of the same messages.
			return fmt.Errorf("the move failed with no progress since it last connected: %s; check the broker's log, then rerun the command", brokererr.ReplyText(err))
		case session.fetched.deliveryCount > 0:
			lastOpenedAt = time.Now()
			delays.Reset()
		case session.isOpened && r.Follow > 0 && session.duration > maxReconnectDelay:
			lastOpenedAt = time.Now()
		case time.Since(lastOpenedAt) > reconnectTimeout:
			return fmt.Errorf("cannot reconnect within %s: %s; rerun the command when the broker is available",
				text.FormatDuration(reconnectTimeout), brokererr.ReplyText(err))
		}
		if session.isOpened {
			r.addNotes(fmt.Sprintf("The connection was lost (%s); Spillway reconnected.", brokererr.ReplyText(err)))
		}
		r.hasReconnected = true
		r.Control.SetWaitReason("reconnecting: " + brokererr.ReplyText(err))
		delay := delays.NextBackOff()
		slog.Debug("reconnecting", "source", r.Source.Name(), "moved", r.MovedCount, "delay", delay, "error", err)
		if err := wait.Sleep(ctx, delay); err != nil {
			return err
		}
	}
}

func (r *runner) isLimitReached() bool { return r.Limit > 0 && r.MovedCount >= r.Limit }

// countUnread returns the number of initial messages that the move should have read and has not.
func (r *runner) countUnread() int64 {
	if r.Follow > 0 || r.isLimitReached() {
		return 0
	}
	return r.InitialCount - r.MovedCount - r.SkippedCount
}

// hasLateRequeues reports whether the broker requeued the messages of a lost connection after the next session had counted the source.
func (r *runner) hasLateRequeues(session sessionResult) bool {
	return r.hasReconnected && session.acked.movedCount > 0 && r.countUnread() > 0 && r.RemainingCount != nil && *r.RemainingCount > r.SkippedCount
}

// checkSourceCount returns an error if the source has fewer messages after a reconnect than it should.
func (r *runner) checkSourceCount(session sessionResult) error {
	if !r.hasReconnected || session.hasConsumers || r.RemainingCount == nil {
		return nil
	}
	missingCount := r.countUnread() - max(0, *r.RemainingCount-r.SkippedCount)
	slog.Debug("reconciled the source after a reconnect", "source", r.Source.Name(), "remaining", *r.RemainingCount, "missing", max(0, missingCount))
	if missingCount <= 0 {
		return nil
	}
	if session.source.MayBeStranded {
		*r.RemainingCount += missingCount
		return fmt.Errorf("%s in quorum queue %q are still unacked by a consumer on a failed node. RabbitMQ requeues them when the node is removed, "+
			"or after it restarts and a leader is elected. Rerun the command then",
			text.FormatPlural(missingCount, "message"), r.Source.Name())
	}
	return fmt.Errorf("%w: after the reconnect, queue %q lacks %s that had not been moved. They were lost in a broker restart, expired or were consumed; "+
		"check the broker's log",
		ErrMessagesMissing, r.Source.Name(), text.FormatPlural(missingCount, "message"))
}

// startCounting returns the number of messages that a new session has to read.
func (r *runner) startCounting(reader Reader) int64 {
	available := reader.InitialCount()
	if !r.hasOpened {
		r.hasOpened, r.InitialCount = true, available
	} else if r.OnRestart != nil {
		r.OnRestart()
	}
	// Each lost ack leaves one surplus message in the source, which is moved a second time.
	expected := r.InitialCount - r.MovedCount
	surplus := min(max(available-expected, 0), r.maxSurplusCount)
	if !reader.HasConsumers() {
		r.MaxDuplicateCount -= r.maxSurplusCount - surplus
	}
	r.InitialCount += surplus
	r.maxSurplusCount = 0

	total := r.InitialCount
	if r.Follow > 0 || r.Limit > 0 && r.Limit < total {
		total = r.Limit
	}
	r.Control.Report(r.MovedCount, total)
	r.Control.startPass(r.Limit > 0)
	return min(available, expected+surplus)
}

// addSession adds the counters of a finished session to the result. A later session reads the skipped messages again.
func (r *runner) addSession(session sessionResult) {
	r.SkippedCount, r.Problems = session.fetched.skippedCount, session.fetched.problems
	r.MovedCount += session.acked.movedCount
	r.RepublishedCount += session.acked.republishedCount
	for destination, count := range session.acked.movedByDestination {
		r.MovedByDestination[destination] += count
	}
	r.maxSurplusCount = session.acked.surplusCount + session.source.UnconfirmedAckCount
	r.MaxDuplicateCount += session.acked.unconfirmedCount + session.source.DuplicateCount + r.maxSurplusCount
	r.RemainingCount, r.IsSourceVerified, r.RetainProblems = session.source.RemainingCount, session.source.IsVerified, session.source.RetainProblems
	r.addNotes(session.source.Notes...)
}

func (r *runner) addNotes(notes ...string) {
	for _, note := range notes {
		if len(r.Notes) < maxNoteCount && !slices.Contains(r.Notes, note) {
			r.Notes = append(r.Notes, note)
		}
	}
}
