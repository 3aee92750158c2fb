package move

import (
	"context"
	"errors"

	"github.com/spillway-mq/spillway/internal/routing"
)

// Scan is the configuration of a pass over a source that removes nothing.
type Scan struct {
	// Source must hold what it retains: Scan does not wait for republished copies.
	Source  Source
	Select  Selector
	Control *Control

	// Limit ends the scan after this many selected messages. 0 is no limit.
	Limit int64
	// MaxScanCount and MaxScanBytes end the scan after this much has been read. 0 is no limit.
	MaxScanCount int64
	MaxScanBytes int
}

// ScanResult is what a scan found.
type ScanResult struct {
	// InitialCount is the number of messages in the source at the start.
	InitialCount int64
	// ScannedCount is the number of messages that were passed to the selector or reported as unreadable.
	ScannedCount  int64
	SelectedCount int64
	// OrderScanCount is the number of further messages that were read to preserve the order.
	OrderScanCount int64
	// IsComplete is set if the scan read every message.
	IsComplete bool
	// HoldLimit is the reason why the source ended the scan early, or "".
	HoldLimit string
	Problems  []*routing.Problem
	ReadSummary
}

// scanner holds the state of a running Scan.
type scanner struct {
	*Scan
	ScanResult
	reader       Reader
	scannedBytes int
}

// Run reads the source once. It does not reconnect, since each attempt spends a delivery of the same messages.
func (s *Scan) Run(parent context.Context) (ScanResult, error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	reader, err := s.Source.Open(ctx, abort)
	if err != nil {
		return ScanResult{}, err
	}
	run := &scanner{Scan: s, reader: reader, ScanResult: ScanResult{InitialCount: reader.InitialCount()}}
	total := run.InitialCount
	if s.Limit > 0 {
		total = min(total, s.Limit)
	}
	s.Control.Report(0, total)
	s.Control.startPass(s.Limit > 0)

	err = run.readMessages(ctx, parent)
	if limit, isLimit := errors.AsType[HoldLimitError](err); isLimit && parent.Err() == nil {
		run.HoldLimit, err = limit.Reason, nil
	}
	run.IsComplete = run.IsComplete || run.ScannedCount >= run.InitialCount
	// After a hold limit, only the caller's cancellation starts the timeout of the order-preserving scan.
	isOrdered := scanToPreserveOrder(parent, reader, s.Control, func(deliveries []Delivery) {
		run.OrderScanCount += int64(len(deliveries))
		err = errors.Join(err, run.retainAll(ctx, deliveries))
	})
	var closeErr error
	run.ReadSummary, closeErr = reader.Close()
	if !isOrdered {
		run.Notes = append(run.Notes, describeOrderChange(s.Source))
	}
	if err == nil || isPermanent(closeErr) {
		err = errors.Join(err, closeErr)
	}
	return run.ScanResult, err
}

// readMessages fetches under ctx, which the reader can abort, and selects under parent.
func (s *scanner) readMessages(ctx, parent context.Context) error {
	for size := s.nextFetchSize(); size > 0; size = s.nextFetchSize() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		deliveries, err := s.reader.Fetch(ctx, Demand{MaxCount: size})
		if err == nil && len(deliveries) == 0 {
			s.IsComplete = ctx.Err() == nil
			return context.Cause(ctx)
		}
		if err == nil {
			err = s.selectAll(parent, deliveries) // After a hold limit, the fetched batch is still used.
		}
		if err := errors.Join(err, s.retainAll(ctx, deliveries)); err != nil {
			return err
		}
	}
	return nil
}

func (s *scanner) selectAll(ctx context.Context, deliveries []Delivery) error {
	for _, delivery := range deliveries {
		if s.Limit > 0 && s.SelectedCount >= s.Limit {
			break
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		msg, decision, err := loadAndSelect(ctx, s.Select, delivery, s.ScannedCount+1)
		delivery.Unload()
		if err != nil {
			return err
		}
		s.ScannedCount++
		s.scannedBytes += delivery.BodySize() + MessageOverheadBytes
		if decision.IsSelected {
			s.SelectedCount++
		} else if decision.Problem != nil {
			s.Problems = addProblem(s.Problems, decision.Problem, msg.MessageId)
		}
	}
	s.Control.movedCount.Store(s.SelectedCount)
	s.Control.reportScanned(s.ScannedCount, s.ScannedCount-s.SelectedCount)
	return nil
}

func (s *scanner) retainAll(ctx context.Context, deliveries []Delivery) (firstErr error) {
	for _, delivery := range deliveries {
		_, err := s.reader.Retain(ctx, delivery, false)
		delivery.Release()
		if firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

func (s *scanner) nextFetchSize() int {
	if s.MaxScanBytes > 0 && s.scannedBytes >= s.MaxScanBytes {
		return 0
	}
	size := s.InitialCount - s.ScannedCount
	if s.MaxScanCount > 0 {
		size = min(size, s.MaxScanCount-s.ScannedCount)
	}
	if s.Limit > 0 {
		size = min(size, estimateFetchSize(s.Limit-s.SelectedCount, s.ScannedCount, s.ScannedCount > s.SelectedCount))
	}
	return clampCount(size)
}
