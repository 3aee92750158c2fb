package messages

import (
	"context"
	"errors"
	"os"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/archive"
	"github.com/spillway-mq/spillway/internal/edit"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxDiffCount is the number of messages whose changes a plan shows.
const maxDiffCount = 3

// bindEditFlag adds --edit.
func (m *MoveAction) bindEditFlag(f *pflag.FlagSet) {
	appendEdit := func(source string) error {
		parsed, err := edit.Parse(source)
		if err == nil {
			m.edits = append(m.edits, parsed)
		}
		return err
	}
	f.Var(&operation.ListValue{TypeName: operation.EditKind, Target: new([]string), ValidateItem: appendEdit}, "edit",
		"set body.a.b, headers.name, routing_key or a property to an expression; nil deletes; repeatable")
}

func (m *MoveAction) hasEdits() bool { return len(m.edits) > 0 }

// applyEdits applies --edit to outgoing, and returns the problem if an edit fails.
func (m *moveRun) applyEdits(ctx context.Context, fetched, outgoing *message.Message) *routing.Problem {
	if !m.flags.hasEdits() {
		return nil
	}
	// A parked message has its expiration in a header, so that it cannot expire in the holding queue.
	_, isParked := outgoing.LookupHeader(message.ExchangeHeader)
	outgoing.Unpark()
	changes, err := edit.Apply(m.flags.edits, fetched, outgoing, newFailureResolver(ctx, m.job.Router(), fetched))
	if err != nil {
		return &routing.Problem{Code: routing.ProblemEditFailed, Subject: err.Path + " " + err.Cause(), Text: err.Error()}
	}
	if isParked {
		outgoing.Park()
	}
	if !m.job.IsApplying() && len(m.editDiffs) < maxDiffCount {
		m.recordDiff(fetched, changes)
	}
	return nil
}

// recordDiff adds the changes to the plan's sample, unless every value is unchanged.
func (m *moveRun) recordDiff(fetched *message.Message, changes []edit.Change) {
	diff := action.MessageDiff{MessageID: fetched.MessageId}
	for _, change := range changes {
		if field, isChanged := action.NewFieldDiff(change.Path, formatEditValue(change.Before), formatEditValue(change.After)); isChanged {
			diff.Fields = append(diff.Fields, field)
		}
	}
	if len(diff.Fields) > 0 {
		diff.Fingerprint = fetched.ComputeFingerprint()
		m.editDiffs = append(m.editDiffs, diff)
	}
}

// formatEditValue returns value as a literal, or nil if it is absent.
func formatEditValue(value expression.Value) *string {
	switch typed := value.(type) {
	case nil:
		return nil
	case jsontext.Value:
		return new(string(typed))
	}
	return new(expression.FormatLiteral(value))
}

// planEdits adds the sample of changes to the plan. Call it after the prescan.
func (m *moveRun) planEdits() {
	if !m.flags.hasEdits() {
		return
	}
	p := m.job.Plan
	p.Diffs = m.editDiffs
	if len(p.Diffs) == 0 && m.prescan != nil && m.prescan.SelectedCount > 0 {
		p.AddNote("--edit changes none of the %s that it was tried on.", text.FormatPlural(m.prescan.SelectedCount, "message"))
	}
	p.AddNote("The originals are archived before they leave the source. A message on which an edit fails stays there.")
}

// runWithOriginals runs mv. With --edit it archives the original of each moved message, and records the file in o.
func (m *moveRun) runWithOriginals(ctx context.Context, mv move.Move, o *action.Outcome) (move.Result, error) {
	if !m.flags.hasEdits() {
		return mv.Run(ctx)
	}
	path, err := m.job.Log.PrepareOriginalsPath(m.job.ID)
	if err != nil {
		return move.Result{}, err
	}
	writer, err := archive.Create(path)
	if err != nil {
		return move.Result{}, err
	}
	mv.Originals = writer
	result, err := mv.Run(ctx)
	if closeErr := writer.Close(); closeErr != nil && !errors.Is(err, move.ErrNotAccepted) {
		err = errors.Join(err, closeErr)
	}
	if result.MovedCount == 0 {
		return result, errors.Join(err, os.Remove(path))
	}
	o.Originals = path
	return result, err
}
