package messages

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/amqpsink"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxListedNameCount is the number of names after which a list in a plan or a result is abbreviated.
const maxListedNameCount = 4

// reconcileOutcome sets o.Reconciled from the counts of the source and of sink, which is nil for a file.
// It returns moveErr with any shortfall.
func reconcileOutcome(ctx context.Context, sink *amqpsink.Sink, result move.Result, moveErr error, o *action.Outcome) error {
	o.Reconciled = new(true)
	var shortfall error
	if sink != nil {
		o.Reconciled, shortfall = sink.Reconcile(ctx)
	}
	if shortfall != nil && !errors.Is(moveErr, shortfall) {
		moveErr = errors.Join(moveErr, shortfall)
	}
	if errors.Is(moveErr, move.ErrMessagesMissing) {
		o.Reconciled = new(false)
	} else if !result.IsSourceVerified {
		o.Reconciled = nil
	}
	return moveErr
}

func (m *moveRun) describeResult(result move.Result, o *action.Outcome, verb, sourceName string) {
	o.Moved, o.Skipped, o.Remaining, o.Duplicates = result.MovedCount, result.SkippedCount, result.RemainingCount, result.MaxDuplicateCount
	o.Rewritten, o.Problems, o.Notes = result.RepublishedCount, result.Problems, result.Notes
	o.Summary = fmt.Sprintf("%s %s", verb, text.FormatPlural(o.Moved, "message"))
	if m.router != nil && o.Moved > 0 {
		o.To = result.MovedByDestination
		o.Summary += " to " + text.FormatList(slices.Sorted(maps.Keys(o.To)), maxListedNameCount)
	}
	if o.Remaining != nil {
		o.Summary += fmt.Sprintf("; %s left in %s", text.FormatCount(*o.Remaining), sourceName)
	}
	o.Summary += "."
	if o.Rewritten > 0 {
		o.Notes = append(o.Notes, action.DescribeRepublish(sourceName, o.Rewritten))
	}
	if m.router != nil && m.router.HasPersisted && o.Moved > 0 {
		o.Notes = append(o.Notes, "Transient messages were published as persistent: the quorum queue kept them on disk, "+
			"and a classic queue would lose them in a restart.")
	}
	o.Notes = append(o.Notes, describeDuplicates(o)...)
	if o.Bounced > 0 {
		o.Notes = append(o.Notes, fmt.Sprintf("%s of them failed again.", text.FormatCount(o.Bounced)))
	}
}

// describeDuplicates returns the note on duplicates, if any. It reports no loss only if o.Reconciled is true.
func describeDuplicates(o *action.Outcome) []string {
	if o.Duplicates == 0 {
		return nil
	}
	note := fmt.Sprintf("Up to %s may have been duplicated", text.FormatPlural(o.Duplicates, "message"))
	if o.Reconciled != nil && *o.Reconciled {
		note += "; the broker's counts show none lost"
	}
	return []string{note + "."}
}

func summarizeProblems(problems []*routing.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	var count int64
	for _, problem := range problems {
		count += problem.Count
	}
	return errors.New(text.FormatPlural(count, "message") + " could not be moved: " + problems[0].Text)
}
