package move

import (
	"context"
	"time"
)

// sender is the second stage. It sends selected messages to the sink, and retains the others.
type sender struct {
	move           *Move
	retainer       *retainer
	window         *window
	input          <-chan batch
	abort          func(error)
	followDeadline time.Time
}

// run handles every transfer of its input, and returns its first error.
func (s *sender) run(ctx context.Context) (firstErr error) {
	defer close(s.window.transfers)
	recordError := func(err error) {
		if err == nil || isHoldLimit(err) { // The fetcher reports a hold limit.
			return
		}
		s.abort(err)
		if firstErr == nil {
			firstErr = err
		}
	}
	for next := range s.input {
		for i, t := range next.transfers {
			next.transfers[i] = nil // The body can be garbage-collected as soon as the message is acked.
			if t.IsSelected && !s.isInterrupted(ctx) {
				err := s.sendTransfer(ctx, t)
				if err == nil {
					continue
				}
				recordError(err)
			}
			if s.move.ThrottlesRetained && !s.isInterrupted(ctx) {
				recordError(s.move.Throttle.Wait(ctx, nil))
			}
			recordError(s.retainer.retainTransfer(ctx, t, !next.isOrderScan && s.isInterrupted(ctx)))
		}
	}
	return firstErr
}

func (s *sender) isInterrupted(ctx context.Context) bool {
	return ctx.Err() != nil || s.move.Follow > 0 && !time.Now().Before(s.followDeadline)
}

func (s *sender) sendTransfer(ctx context.Context, t *transfer) error {
	if err := s.move.Throttle.Wait(ctx, t.Route.Destination); err != nil {
		return err
	}
	if err := s.window.acquireSlot(ctx, t, s.window.sizeForRate(s.move.Throttle.Rate())); err != nil {
		return err
	}
	outgoing, err := t.loadOutgoing()
	if err == nil {
		t.confirmation, err = s.move.Sink.Send(ctx, outgoing, t.Route)
	}
	if err != nil {
		s.window.releaseSlots(t)
		return err
	}
	t.sentAt = time.Now()
	s.window.transfers <- t
	return nil
}

// retainer leaves messages in their source. The fetcher and the sender share it.
type retainer struct {
	reader Reader
	window *window
}

// retainTransfer releases t, or passes it to the acker if the reader has republished it.
func (r *retainer) retainTransfer(ctx context.Context, t *transfer, isInterrupted bool) error {
	confirmation, err := r.reader.Retain(ctx, t.delivery, isInterrupted)
	if err != nil || confirmation == nil {
		t.delivery.Release()
		return err
	}
	t.confirmation, t.isRepublished = confirmation, true
	// The copy is already published, so this must wait even after a cancellation.
	err = r.window.acquireSlot(context.WithoutCancel(ctx), t, maxWindowSize/2)
	r.window.transfers <- t
	return err
}
