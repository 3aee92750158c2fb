package amqpsink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	statisticsPollInterval = 250 * time.Millisecond
	// interruptedReconcileTimeout bounds the final check of a move that was stopped.
	interruptedReconcileTimeout = 2 * time.Second
)

// reconciliation is the result of comparing a destination's counts with its confirms.
type reconciliation int

const (
	// accounted means that the queue holds, or has delivered, at least as many messages as were confirmed.
	accounted reconciliation = iota
	// indeterminate means that messages can leave the queue without being counted.
	indeterminate
	// shortfall means that confirmed messages are neither in the queue nor delivered.
	shortfall
)

func (r reconciliation) String() string {
	return [...]string{"accounted", "indeterminate", "shortfall"}[r]
}

type reconcilerState struct {
	// checkedCount is the confirmed count at the last successful check.
	checkedCount int64
	// hasConsumers is set once the queue has had a consumer or has delivered a message.
	hasConsumers bool
}

// mayExpireMessages reports whether expiry can remove messages from the queue. The broker has no counter for it.
func (d *destination) mayExpireMessages() bool {
	settings := d.settings.Load()
	// A retry queue has a dead-letter exchange, and earlier messages with their own TTLs.
	mayBeRetryQueue := settings.DeadLetterExchange != nil && d.initial.Count.Ready > 0 && !d.hasLengthLimit()
	return settings.TTL != nil || d.hasExpiringMessages.Load() || mayBeRetryQueue
}

func (d *destination) hasLengthLimit() bool {
	settings := d.settings.Load()
	return settings.MaxLength != nil || settings.MaxBytes != nil
}

// countUnaccounted returns how many confirmed messages the ready count does not show. It is 0 or less if it shows all.
func (s *Sink) countUnaccounted(ctx context.Context, d *destination) (int64, error) {
	confirmedCount := d.confirmedCount.Load()
	count, err := s.fetchCount(ctx, d)
	if count.Consumers > 0 || d.initial.Count.Consumers > 0 {
		d.reconciler.hasConsumers = true
	}
	return confirmedCount - int64(count.Ready-d.initial.Count.Ready), err
}

// reconcileDuringMove checks each destination that has no consumers. While it verifies a suspected shortfall, nothing is sent or acked.
func (s *Sink) reconcileDuringMove(ctx context.Context) {
	for _, d := range s.listDestinations() {
		confirmedCount := d.confirmedCount.Load()
		if confirmedCount == d.reconciler.checkedCount || d.reconciler.hasConsumers || d.mayExpireMessages() || s.shortfallErr.Load() != nil {
			continue
		}
		unaccountedCount, err := s.countUnaccounted(ctx, d)
		if err != nil {
			slog.Debug("cannot count the destination", "queue", d.initial.Name, "error", err)
			continue
		}
		d.reconciler.checkedCount = confirmedCount
		slog.Debug("counted the destination", "queue", d.initial.Name, "confirmed", confirmedCount, "unaccounted", unaccountedCount)
		if unaccountedCount > 0 && !d.reconciler.hasConsumers {
			s.verifyWithAcksPaused(ctx, d)
		}
	}
}

func (s *Sink) verifyWithAcksPaused(ctx context.Context, d *destination) {
	done := make(chan struct{})
	s.verification.Store(&done)
	defer close(done)
	defer s.verification.Store(nil)
	if result, err := s.reconcileDestination(ctx, d, management.StatisticsLag); result == shortfall {
		s.shortfallErr.Store(&err)
	}
}

// reconcileDestination waits up to timeout for the lagging statistics to explain the ready count. The error describes a shortfall.
func (s *Sink) reconcileDestination(ctx context.Context, d *destination, timeout time.Duration) (reconciliation, error) {
	defer s.Control.SetWaitReason("")
	var result reconciliation
	var missingCount int64
	_, err := wait.Until(ctx, statisticsPollInterval, timeout, func() (isDecided bool, err error) {
		result, missingCount, err = s.compareCounts(ctx, d)
		s.Control.SetWaitReason("reconciling the counts of " + d.initial.Name)
		return result != shortfall, err
	})
	slog.Debug("reconciled the destination", "queue", d.initial.Name, "confirmed", d.confirmedCount.Load(), "result", result, "missing", missingCount,
		"error", err)
	if errors.Is(err, brokererr.ErrNotFound) && s.isDeleted(ctx, d) && !d.reconciler.hasConsumers {
		return shortfall, move.NewPermanentError("%w: queue %q was deleted with %s that had been moved to it; `spillway audit show` names the ledger that lists them",
			move.ErrMessagesMissing, d.initial.Name, text.FormatPlural(d.confirmedCount.Load(), "message"))
	}
	if err != nil {
		slog.Debug("cannot reconcile the destination", "queue", d.initial.Name, "error", err)
		return indeterminate, nil
	}
	if result != shortfall {
		return result, nil
	}
	// Consumers that use AMQP 1.0, MQTT or a local shovel feed no delivery counter.
	if timeout < management.StatisticsLag || missingCount == unknownMissingCount {
		return indeterminate, nil
	}
	return shortfall, move.PermanentError{Err: fmt.Errorf("%w: queue %q confirmed %s, and its ready and delivered counts are short by %s. "+
		"It was purged or restarted, or a limit dropped messages; check the broker's log and the queue's policies before you move more",
		move.ErrMessagesMissing, d.initial.Name, text.FormatPlural(d.confirmedCount.Load(), "message"), text.FormatCount(missingCount))}
}

func (s *Sink) isDeleted(ctx context.Context, d *destination) bool {
	_, err := s.Router.Client.FetchQueue(ctx, d.initial.Name)
	return errors.Is(err, brokererr.ErrNotFound)
}

// unknownMissingCount marks a shortfall that the counters cannot prove.
const unknownMissingCount = -1

// compareCounts reads the counts once. A shortfall may be only the lag of the statistics.
func (s *Sink) compareCounts(ctx context.Context, d *destination) (reconciliation, int64, error) {
	unaccountedCount, err := s.countUnaccounted(ctx, d)
	if err != nil || unaccountedCount <= 0 {
		return accounted, 0, err
	}
	stats, err := s.Router.Client.FetchQueue(ctx, d.initial.Name)
	if err != nil {
		return indeterminate, 0, err
	}
	result, missingCount := d.classifyUnaccounted(unaccountedCount, stats, s.currentPolicySet().HasHistory())
	return result, missingCount, nil
}

// classifyUnaccounted compares unaccountedCount with what stats show as delivered or delayed since the move began.
// It returns the number of missing messages, and sets d.reconciler.hasConsumers if the queue has delivered any.
func (d *destination) classifyUnaccounted(unaccountedCount int64, stats management.Queue, hasHistory bool) (reconciliation, int64) {
	before, after := d.initial.Info.Stats, stats.Stats
	deliveredCount := max(0, countDeliveries(after)-countDeliveries(before))
	if deliveredCount > 0 {
		d.reconciler.hasConsumers = true
	}
	missingCount := unaccountedCount - deliveredCount - max(0, stats.Delayed.Value-d.initial.Info.Delayed.Value)
	hasOtherPublishers := before.PublishSeries.Rate > 0 || after.Publish-before.Publish > d.sentCount.Load()
	switch {
	case missingCount <= 0 && !hasOtherPublishers:
		return accounted, 0
	case missingCount <= 0, d.mayExpireMessages(), !hasHistory && !d.hasLengthLimit():
		return indeterminate, 0
	case !d.reconciler.hasConsumers:
		return shortfall, missingCount
	case !d.hasLengthLimit():
		// No setting can drop a confirmed message here, so the move does not wait for the delivery counters.
		return indeterminate, 0
	case deliveredCount == 0:
		return shortfall, unknownMissingCount
	}
	return shortfall, missingCount
}

func countDeliveries(stats management.Stats) int64 {
	return stats.Deliver + stats.DeliverNoAck + stats.Get + stats.GetNoAck
}

// Reconcile compares the confirms of a finished move with the destinations' counts. The result is true if the counts
// account for every message, nil if they cannot tell, and false, with an error, if messages are missing.
func (s *Sink) Reconcile(ctx context.Context) (*bool, error) {
	if err := s.shortfallErr.Load(); err != nil {
		return new(false), *err
	}
	timeout := management.StatisticsLag
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), interruptedReconcileTimeout)
		defer cancel()
		timeout = 0
	}
	isReconciled := new(true)
	for _, d := range s.listDestinations() {
		switch result, err := s.reconcileDestination(ctx, d, timeout); result {
		case shortfall:
			return new(false), err
		case indeterminate:
			isReconciled = nil
		}
	}
	return isReconciled, nil
}
