package move

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spillway-mq/spillway/internal/wait"
)

// After a session is cancelled, these bound the wait for outstanding confirmations. A broker with an alarm sends none.
const (
	confirmTimeout        = 5 * time.Second
	blockedConfirmTimeout = time.Second
)

// sessionResult holds the counters of one session: a move over one set of connections.
type sessionResult struct {
	isOpened     bool
	hasConsumers bool
	duration     time.Duration
	fetched      fetchCounts
	acked        ackCounts
	source       ReadSummary
}

func (r *runner) runSession(parent context.Context) (sessionResult, error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	if err := r.Sink.Open(ctx); err != nil {
		return sessionResult{}, err
	}
	defer r.Sink.Close()
	reader, err := r.Source.Open(ctx, abort)
	if err != nil {
		return sessionResult{}, err
	}
	openedAt := time.Now()
	result, err := r.runStages(ctx, abort, reader)
	result.isOpened, result.hasConsumers, result.duration = true, reader.HasConsumers(), time.Since(openedAt)

	var closeErr error
	result.source, closeErr = reader.Close()
	r.addSession(result)
	switch {
	case closeErr == nil:
		return result, err
	case err == nil || isHoldLimit(err):
		return result, closeErr
	case isPermanent(closeErr):
		r.addNotes(closeErr.Error()) // Run returns only the cause of a cancellation.
		return result, errors.Join(err, closeErr)
	}
	return result, err
}

// runStages runs the fetcher, the sender and the acker. A stage that fails cancels ctx and then drains its input,
// so that every delivery is either acked or retained.
func (r *runner) runStages(ctx context.Context, abort context.CancelCauseFunc, reader Reader) (sessionResult, error) {
	maxScanCount := r.startCounting(reader)
	stopThrottle, err := r.Throttle.Watch(ctx, abort)
	if err != nil {
		return sessionResult{}, err
	}
	defer stopThrottle()
	defer r.abortSinkAfterTimeout(ctx)()

	inFlight := newWindow()
	batches := make(chan batch)
	retainer := &retainer{reader: reader, window: inFlight}
	fetcher := &fetcher{move: r.Move, reader: reader, retainer: retainer, window: inFlight, output: batches, abort: abort,
		maxScanCount: maxScanCount, selectedCount: r.MovedCount, followDeadline: r.followDeadline, spool: &Spool{}, previousSpool: &Spool{}}
	defer fetcher.spool.Close()
	defer fetcher.previousSpool.Close()
	sender := &sender{move: r.Move, retainer: retainer, window: inFlight, input: batches, abort: abort, followDeadline: r.followDeadline}
	acker := &acker{move: r.Move, reader: reader, window: inFlight, abort: abort, previousMovedCount: r.MovedCount}

	var result sessionResult
	var fetchErr error
	var group errgroup.Group
	group.Go(func() error {
		result.fetched, fetchErr = fetcher.run(ctx)
		return nil
	})
	group.Go(func() error { return sender.run(ctx) })
	group.Go(func() (err error) {
		result.acked, err = acker.run()
		return err
	})
	err = group.Wait()
	if result.fetched.isOrderChanged {
		r.addNotes(describeOrderChange(r.Source))
	}
	// The first cause is reported, but a hold limit must not hide a later failure.
	if err == nil {
		return result, fetchErr
	}
	if cause := context.Cause(ctx); cause != nil && !isHoldLimit(cause) {
		return result, cause
	}
	return result, err
}

// abortSinkAfterTimeout aborts the sink if the stages still run some time after ctx has ended.
// The returned function cancels that, and waits so that the sink of the next session is not aborted.
func (r *runner) abortSinkAfterTimeout(ctx context.Context) (cancel func()) {
	running, finish := context.WithCancel(context.Background())
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(done)
		timeout := confirmTimeout
		if r.Sink.IsBlocked() {
			timeout = blockedConfirmTimeout
		}
		if wait.Sleep(running, timeout) == nil {
			r.Sink.Abort()
		}
	})
	return func() {
		finish()
		if !stop() {
			<-done
		}
	}
}
