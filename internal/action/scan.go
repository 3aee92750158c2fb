package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// defaultQuorumScanCount bounds a scan of a quorum queue unless --limit is higher. Every later scan
	// must read through all that this one requeues, in order to preserve the queue's order.
	defaultQuorumScanCount = 100_000
	// minReportedOrderScanCount is the length from which an order-preserving scan takes noticeable time.
	minReportedOrderScanCount = 5000
	// autoRepublishAction is the action name under which the audit log records an automatic republish.
	autoRepublishAction = "rewrite"
)

// ScanPurpose selects the limits of a scan.
type ScanPurpose int

const (
	// ScanForReport is a scan whose result a person reads. It may end early, and may republish a small idle queue.
	ScanForReport ScanPurpose = iota
	// ScanForCopy is ScanForReport without the default limits on the number of messages.
	ScanForCopy
	// ScanBeforeMove is the scan of a plan that is about to be applied. It never republishes the queue.
	ScanBeforeMove
)

// ScanResult is a move.ScanResult, with what the scan did to the delivery counts.
type ScanResult struct {
	move.ScanResult
	// IsNearDeliveryLimit is set if another scan would be refused.
	IsNearDeliveryLimit bool
}

// CheckScan returns a *RefusalError if a scan would delay or drop the queue's messages.
func (j *Job) CheckScan(queue *queuesource.Queue, purpose ScanPurpose) error {
	name, limit := queue.Info.Name, queue.Settings.DeliveryLimit
	nextStep := fmt.Sprintf("run `%s`, scan the holding queue, then undo the park", j.FormatCommand("forward", name, "--park"))
	canAutoRepublish := purpose != ScanBeforeMove && j.isUnprotected() && queue.IsSmallAndIdle()
	switch {
	case queue.Count.Ready == 0:
		return nil
	case queue.Settings.DelayedRetry:
		return &RefusalError{GuardSource, fmt.Sprintf("%s has delayed retry, so a scan would delay every message that it reads; %s", name, nextStep)}
	case limit == nil:
		return nil
	case *limit == 0 || *limit == 1 && !canAutoRepublish:
		return &RefusalError{GuardRewrite, fmt.Sprintf("%s has a delivery limit of %d, so a scan would leave its consumers no retry; %s", name, *limit, nextStep)}
	case queue.Marker.MayBeStale && purpose != ScanBeforeMove:
		return nil // The scan finds the current count. A move does not spend a delivery on that, since it needs no scan.
	case queue.Marker.DeliveryCount > 0 && queuesource.IsNearDeliveryLimit(queue.Marker.DeliveryCount, *limit):
		return j.newRepublishRefusal(fmt.Sprintf("messages in %s have used %d of their delivery limit of %d, and each scan uses one more",
			name, min(queue.Marker.DeliveryCount, *limit), *limit))
	}
	return nil
}

func (j *Job) newRepublishRefusal(reason string) error {
	return &RefusalError{GuardRewrite, fmt.Sprintf("%s; reset the delivery counts with `%s`", reason, j.FormatCommand("republish", j.Plan.Queue))}
}

// FormatCommand returns the command line of the command name for queue, with the flags that select the job's broker.
func (j *Job) FormatCommand(name, queue string, flags ...string) string {
	return diagnose.FormatCommandLine(diagnose.BuildArgv(name, []string{queue}, flags...), j.ClassifierOptions.Flags(j.Plan.Vhost))
}

func (j *Job) isUnprotected() bool {
	return !bool(j.Context.Protected || j.Context.ReadOnly || j.Context.RequireReason) && j.Context.MaxRate == 0
}

// Scan reads the queue and leaves its messages in place. The operator is told what the scan omitted or changed.
func (j *Job) Scan(ctx context.Context, queue *queuesource.Queue, scan move.Scan, purpose ScanPurpose) (ScanResult, error) {
	if err := j.CheckScan(queue, purpose); err != nil {
		return ScanResult{}, err
	}
	source := &queuesource.Source{Queue: queue, Mode: queuesource.ReadOnly, MayAutoRepublish: purpose != ScanBeforeMove && j.isUnprotected(),
		LimitsPriorityScan: purpose != ScanForCopy && scan.Limit <= queuesource.PriorityScanCount}
	isDefaultLimit := purpose == ScanForReport && queue.Info.Type == "quorum" && scan.MaxScanCount == 0
	if isDefaultLimit {
		scan.MaxScanCount = max(defaultQuorumScanCount, scan.Limit)
	}
	scan.Source, scan.Control = source, j.Control
	stopProgress := j.showProgress()
	scanned, err := scan.Run(ctx)
	stopProgress()
	if isDefaultLimit && !scanned.IsComplete && scanned.ScannedCount >= scan.MaxScanCount && scanned.SelectedCount != scan.Limit {
		scanned.HoldLimit = "each later scan of a quorum queue has to read through all that this one has read; a higher --limit reads more"
	}
	j.reportScan(scanned, purpose)
	result := ScanResult{ScanResult: scanned, IsNearDeliveryLimit: source.Report.NeedsRepublish}
	switch {
	case errors.Is(err, move.ErrMessagesMissing) || scanned.DuplicateCount > 0 && err != nil:
		return result, &IncompleteError{err}
	case err != nil && !errors.Is(err, queuesource.ErrAtDeliveryLimit) || errors.As(err, &move.PermanentError{}):
		return result, err
	case source.Report.HasSeenAtLimit:
		return result, j.newRepublishRefusal(fmt.Sprintf("the scan stopped at a message of %s that had reached its delivery limit", queue.Info.Name))
	case source.Report.CanAutoRepublish && ctx.Err() == nil:
		return result, j.republishAfterScan(ctx, queue)
	case source.Report.NeedsRepublish && purpose != ScanBeforeMove:
		j.Notify(fmt.Sprintf("Messages in %s have used half of their delivery limit, so the next scan needs `%s` first.",
			queue.Info.Name, j.FormatCommand("republish", queue.Info.Name)))
	}
	return result, nil
}

func (j *Job) reportScan(result move.ScanResult, purpose ScanPurpose) {
	for _, note := range result.Notes {
		j.Notify(note)
	}
	if result.DuplicateCount > 0 {
		j.Notify(fmt.Sprintf("Up to %s may have been duplicated.", text.FormatPlural(result.DuplicateCount, "message")))
	}
	if result.OrderScanCount >= minReportedOrderScanCount {
		j.Notify(fmt.Sprintf("Read %s more to preserve the queue's order, because an earlier scan had requeued them. `%s` makes short scans fast again.",
			text.FormatCount(result.OrderScanCount), j.FormatCommand("republish", j.Plan.Queue)))
	}
	if result.HoldLimit != "" && !result.IsComplete && purpose == ScanForReport {
		j.Notify(fmt.Sprintf("The scan read %s of %s: %s.",
			text.FormatCount(result.ScannedCount), text.FormatPlural(result.InitialCount, "message"), result.HoldLimit))
	}
}

// republishAfterScan resets the delivery counts of a queue that a scan has checked, and logs that as an action of its own.
func (j *Job) republishAfterScan(ctx context.Context, queue *queuesource.Queue) error {
	if mayConvert, err := j.Client.FetchAMQP10Usage(ctx, queue.PolicySet.Overview); mayConvert || err != nil {
		return err // The messages are not known to survive a republish unchanged.
	}
	intent := j.newRecord(audit.Intent)
	intent.ID, intent.Action, intent.Others, intent.Undoes, intent.Step = audit.NewID(), autoRepublishAction, nil, "", ""
	intent.Summary = fmt.Sprintf("republish %s in order, so that %s does not take its messages past their delivery limit", j.Plan.Queue, j.Plan.Action)
	release, err := j.Log.AcquireRunLock(intent.ID)
	if err != nil {
		return err
	}
	defer release()
	if err := j.Log.Append(intent); err != nil {
		return err
	}
	republish := NewRepublish(queue, j.Control, ratecontrol.NewController(ratecontrol.RateLimit{}, j.Control, nil, nil))
	result, err := republish.Run(ctx)
	outcome := *intent
	outcome.Type, outcome.Status, outcome.Time = audit.Outcome, audit.Done, time.Time{}
	outcome.Summary, outcome.Duplicates = DescribeRepublish(j.Plan.Queue, result.RepublishedCount), result.MaxDuplicateCount
	j.Notify(outcome.Summary)
	j.reportScan(move.ScanResult{ReadSummary: move.ReadSummary{Notes: result.Notes, DuplicateCount: result.MaxDuplicateCount}}, ScanForReport)
	if err != nil {
		outcome.Status, err = audit.Stopped, &IncompleteError{err}
	}
	return errors.Join(err, j.Log.Append(&outcome))
}

// NewRepublish returns a move that selects no message, so that its source publishes every one to the tail of queue.
func NewRepublish(queue *queuesource.Queue, control *move.Control, throttle move.Throttle) move.Move {
	selectNone := func(context.Context, *message.Message) (move.Decision, error) { return move.Decision{}, nil }
	return move.Move{Source: &queuesource.Source{Queue: queue, Mode: queuesource.Republish}, Select: selectNone, Sink: move.NoSink{},
		Throttle: throttle, Control: control, ThrottlesRetained: true}
}

// DescribeRepublish returns the summary for count republished messages.
func DescribeRepublish(queue string, count int64) string {
	return fmt.Sprintf("Republished %s to the tail of %s in order, which resets their delivery counts; messages that arrived meanwhile are interleaved.",
		text.FormatPlural(count, "message"), queue)
}
