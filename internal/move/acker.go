package move

import (
	"cmp"
	"errors"
	"time"
)

// An ack costs the broker about as much as a message. With a window above minCoalescingBatch,
// the acker therefore waits up to ackCoalescingDelay for more confirmations before it acks.
const (
	minCoalescingBatch = 100
	ackCoalescingDelay = 25 * time.Millisecond
)

// fileDestination is the destination's name in the ledger if the sink is a file.
const fileDestination = "archive"

// acker is the third stage. It waits for confirmations in order, and acks the confirmed messages in batches.
type acker struct {
	move               *Move
	reader             Reader
	window             *window
	abort              func(error)
	previousMovedCount int64

	confirmed   []*transfer
	lastFlushAt time.Time
	counts      ackCounts
	firstErr    error
}

type ackCounts struct {
	movedCount, republishedCount int64
	movedByDestination           map[string]int64
	// unconfirmedCount is the number of messages that stay in the source and may also have been stored.
	unconfirmedCount int64
	// surplusCount is the number of extra messages that the source may have: failed acks and unconfirmed copies.
	surplusCount int64
}

// run handles every transfer of the window, and returns its first error.
func (a *acker) run() (ackCounts, error) {
	a.counts.movedByDestination = map[string]int64{}
	for t := range a.window.transfers {
		if len(a.confirmed) > 0 && !a.pollConfirmation(t.confirmation) {
			a.flushAcks()
		}
		if err := t.confirmation.Wait(); err != nil {
			a.handleFailure(t, err)
			continue
		}
		a.countConfirmed(t)
		a.confirmed = append(a.confirmed, t)
		if len(a.confirmed) >= a.window.ackBatchSize() || len(a.window.transfers) == 0 {
			a.flushAcks()
		}
	}
	return a.counts, a.firstErr
}

// confirmationPollInterval is a small fraction of ackCoalescingDelay, so that polling adds little latency.
const confirmationPollInterval = 3 * time.Millisecond

// pollConfirmation reports whether confirmation completes before the confirmed messages are due to be acked.
func (a *acker) pollConfirmation(confirmation Confirmation) bool {
	for !confirmation.IsDone() {
		if a.window.ackBatchSize() <= minCoalescingBatch || time.Since(a.lastFlushAt) >= ackCoalescingDelay {
			return false
		}
		time.Sleep(confirmationPollInterval)
	}
	return true
}

func (a *acker) handleFailure(t *transfer, err error) {
	a.flushAcks()
	switch {
	case errors.Is(err, ErrNotAccepted):
	case t.isRepublished:
		a.counts.surplusCount++
	default:
		a.counts.unconfirmedCount++
	}
	a.recordError(err)
	t.delivery.Release()
	a.window.releaseSlots(t)
}

func (a *acker) recordError(err error) {
	a.abort(err)
	if a.firstErr == nil {
		a.firstErr = err
	}
}

func (a *acker) countConfirmed(t *transfer) {
	if t.isRepublished {
		a.counts.republishedCount++
		return
	}
	a.window.recordRoundTrip(time.Since(t.sentAt))
	destination := fileDestination
	if t.Route.Destination != nil {
		destination = t.Route.Destination.Name
	}
	a.counts.movedCount++
	a.counts.movedByDestination[destination]++
	a.move.Control.movedCount.Store(a.previousMovedCount + a.counts.movedCount)
	if a.move.Ledger == nil {
		return
	}
	var sentBody []byte
	if t.rewritten != nil {
		sentBody = t.Outgoing.Body
	}
	messageID, correlationID := cmp.Or(t.source.MessageId, t.MessageID), cmp.Or(t.source.CorrelationId, t.CorrelationID)
	a.move.Ledger.Add(messageID, correlationID, t.source.Body, sentBody, cmp.Or(t.Origin, a.move.Source.Name()), destination)
}

// archiveOriginals stores the fetched form of the confirmed messages, with one sync.
func (a *acker) archiveOriginals() error {
	if a.move.Originals == nil {
		return nil
	}
	var last Confirmation
	for _, t := range a.confirmed {
		if t.isRepublished {
			continue
		}
		confirmation, err := a.move.Originals.Append(t.source)
		if err != nil {
			return PermanentError{err}
		}
		last = confirmation
	}
	if last == nil {
		return nil
	}
	if err := last.Wait(); err != nil {
		return PermanentError{err}
	}
	return nil
}

// flushAcks writes the ledger and the originals, and then acks. The sink has the messages, so they are acked even if the ledger fails.
// If the originals cannot be stored, they stay in the source.
func (a *acker) flushAcks() {
	if len(a.confirmed) == 0 {
		return
	}
	if a.move.Ledger != nil {
		if err := a.move.Ledger.Flush(); err != nil {
			a.recordError(PermanentError{err})
		}
	}
	deliveries := make([]Delivery, len(a.confirmed))
	for i, t := range a.confirmed {
		deliveries[i] = t.delivery
	}
	err := a.archiveOriginals()
	if err == nil {
		err = a.reader.Ack(deliveries)
	}
	if err != nil {
		a.counts.surplusCount += int64(len(deliveries))
		a.recordError(err)
	}
	for _, delivery := range deliveries {
		delivery.Release()
	}
	a.window.releaseSlots(a.confirmed...)
	clear(a.confirmed)
	a.confirmed, a.lastFlushAt = a.confirmed[:0], time.Now()
}
