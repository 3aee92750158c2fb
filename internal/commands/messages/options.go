// Package messages defines the commands that scan and move messages: inspect, peek, replay, forward, archive, restore and republish.
//
// Each command has an options type, which its flags set and which does not change afterwards.
// A command that changes the broker keeps the state of one execution in a separate run type, which implements action.Change.
package messages

import (
	"github.com/spf13/pflag"

	"github.com/spillway-mq/spillway/internal/edit"
	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/operation"
)

// selectionFlags are the flags that select messages.
type selectionFlags struct {
	// Where is nil if every message is selected.
	Where *expression.Program
	limit int64
}

func (s *selectionFlags) bindSelectionFlags(f *pflag.FlagSet, limitHelp string) {
	operation.ExpressionFlag(f, &s.Where, "where", expression.CompileCondition, message.VariableTypes,
		`select only the messages that match this expression, as in 'headers.tenant == "t1"'`)
	operation.LimitFlag(f, &s.limit, limitHelp)
}

func (s *selectionFlags) matchesFilter(msg *message.Message, failure func() message.Failure) bool {
	return s.Where == nil || s.Where.Matches(msg.UnwrapEnvelope().BuildVariables(s.Where.UsedNames, failure))
}

// MoveAction has the options that the commands which move messages share.
type MoveAction struct {
	operation.ActionFlags
	selectionFlags
	// rate and budget are in messages per second. They are nil if the flag is not given, and 0 for "unlimited".
	rate, budget *float64
	edits        []*edit.Edit
}

// BindMoveFlags adds the selection, rate and action flags. rateDefault is the default that the help of --rate shows.
func (m *MoveAction) BindMoveFlags(f *pflag.FlagSet, rateDefault string) {
	m.bindSelectionFlags(f, "maximum number of messages to move")
	operation.RateFlag(f, &m.rate, "rate", `messages per second, or "unlimited" (default `+rateDefault+")")
	operation.RateFlag(f, &m.budget, "budget", "maximum messages per second for each destination, including live traffic")
	m.Bind(f)
}

// effectiveLimit returns the lower of --limit and the saved plan's count, or 0 if there is neither.
func (m *MoveAction) effectiveLimit() int64 {
	if p := m.SavedPlan; p != nil && p.Messages != nil && (m.limit == 0 || *p.Messages < m.limit) {
		return *p.Messages
	}
	return m.limit
}
