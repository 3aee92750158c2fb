package messages

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// These bound the prescan, in messages. With --yes it reads only enough for the guards. Before a prompt it may take a few seconds.
const (
	scriptScanCount = 2000
	promptScanCount = 50_000
	// scanBytesPerMessage bounds those scans by bytes too.
	scanBytesPerMessage = 4096
	// maxListedFieldCount is the number of AMQP 1.0 fields that a refusal names.
	maxListedFieldCount = 6
)

// prescan is what a scan of the source predicts for a move.
type prescan struct {
	move.ScanResult
	countByDestination map[string]int64
	// coversMove is set if the scan read every message that the move will read.
	coversMove bool
}

// prescanSource scans the source once for the job. After a prompt the destinations are read again, and the messages are not.
// If a scan is refused, the plan is made without one, except in a dry run that `republish` can make possible.
func (m *moveRun) prescanSource(ctx context.Context, queue *queuesource.Queue, selector move.Selector) error {
	if m.prescan != nil {
		return nil
	}
	result := &prescan{countByDestination: map[string]int64{}}
	scan, purpose := move.Scan{Limit: m.flags.effectiveLimit(), Select: result.wrapSelector(m.reportUnreadableBodies(selector))}, action.ScanBeforeMove
	switch {
	case m.flags.DryRun:
		purpose = action.ScanForReport
	case m.flags.Yes:
		scan.MaxScanCount, scan.MaxScanBytes = scriptScanCount, scriptScanCount*scanBytesPerMessage
	default:
		scan.MaxScanCount, scan.MaxScanBytes = promptScanCount, promptScanCount*scanBytesPerMessage
	}
	scanned, err := m.job.Scan(ctx, queue, scan, purpose)
	refusal, isRefusal := errors.AsType[*action.RefusalError](err)
	needsRepublish := isRefusal && m.flags.DryRun && refusal.Guard == action.GuardRewrite && *queue.Settings.DeliveryLimit > 1
	if isRefusal && !needsRepublish {
		debuglog.IgnoreError("scan the source before the move", err)
		m.job.Plan.AddNote("The messages were not scanned, because that would delay them or use their last deliveries.")
		m.prescan = &prescan{}
		return nil
	}
	result.ScanResult = scanned.ScanResult
	result.coversMove = scanned.IsComplete || scan.Limit > 0 && scanned.SelectedCount >= scan.Limit
	m.prescan = result
	return err
}

// wrapSelector counts the destination of each decision.
func (s *prescan) wrapSelector(selector move.Selector) move.Selector {
	return func(ctx context.Context, msg *message.Message) (move.Decision, error) {
		decision, err := selector(ctx, msg)
		if destination := decision.Route.Destination; destination != nil && destination.Info.Name != "" {
			s.countByDestination[destination.Name]++
		}
		return decision, err
	}
}

// predictCounts returns the number of messages for each destination, or unknownCount if the scan read only some.
func (s *prescan) predictCounts() map[string]int64 {
	counts := maps.Clone(s.countByDestination)
	for name := range counts {
		if !s.coversMove {
			counts[name] = unknownCount
		}
	}
	return counts
}

// planAMQP10 refuses to convert native AMQP 1.0 messages. A delivery over AMQP 0-9-1 does not show what
// the conversion drops, so the head of the queue is read over AMQP 1.0, on clusters that use that protocol.
func (m *moveRun) planAMQP10(ctx context.Context, queue *queuesource.Queue) error {
	p, client := m.job.Plan, m.job.Client
	if p.IsOverridden(routing.GuardAMQP10) || queue.Count.Ready == 0 || IsHoldingQueue(p.Queue) || m.job.ConfirmedPlan != nil {
		return nil
	}
	isUsed, err := m.job.RequestAMQP10Usage(ctx).Wait()
	if !isUsed || err != nil {
		return err
	}
	if m.job.Router().IsAPIOnly {
		p.AddNote("This cluster has AMQP 1.0 clients, and without AMQP the messages were not checked for AMQP 1.0 properties.")
		return nil
	}
	sampleSize, err := m.findAMQP10SampleSize(ctx, queue)
	if err != nil {
		return err
	}
	sample, err := client.SampleAMQP10Fields(ctx, p.Queue, sampleSize)
	switch {
	case sample.AffectedCount > 0:
		p.RecordGuard(routing.GuardAMQP10, fmt.Sprintf("%s of the first %s in %s were published over AMQP 1.0, "+
			"and a move over AMQP 0-9-1 would drop or change %s; move them with an AMQP 1.0 shovel",
			text.FormatCount(sample.AffectedCount), text.FormatPlural(sample.MessageCount, "message"), p.Queue, text.FormatList(sample.Fields, maxListedFieldCount)))
	case err != nil:
		p.AddNote("This cluster has AMQP 1.0 clients, and the messages could not be checked for AMQP 1.0 properties: %v.", err)
	case sampleSize == 0:
		p.AddNote("This cluster has AMQP 1.0 clients, and the messages were not checked for AMQP 1.0 properties, because they cannot be requeued safely.")
	}
	return nil
}

// findAMQP10SampleSize returns how many messages can be read and requeued in order, without reaching a delivery limit.
func (m *moveRun) findAMQP10SampleSize(ctx context.Context, queue *queuesource.Queue) (int, error) {
	selectAll := func(context.Context, *message.Message) (move.Decision, error) {
		return move.Decision{IsSelected: true}, nil
	}
	scan := move.Scan{Select: selectAll, MaxScanCount: scriptScanCount, MaxScanBytes: scriptScanCount * scanBytesPerMessage}
	result, err := m.job.Scan(ctx, queue, scan, action.ScanBeforeMove)
	if operation.IsErrorType[*action.RefusalError](err) || result.IsNearDeliveryLimit || queue.Info.AutoDelete || queue.Settings.SingleActive {
		debuglog.IgnoreError("scan the source before sampling it over AMQP 1.0", err)
		return 0, nil
	}
	return int(result.ScannedCount + result.OrderScanCount), err
}
