package messages

import (
	"context"
	"errors"
	"slices"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

// reportUnreadableBodies makes selector return a problem for a message whose body --where cannot decode.
func (m *moveRun) reportUnreadableBodies(selector move.Selector) move.Selector {
	if m.flags.Where == nil {
		return selector
	}
	return func(ctx context.Context, msg *message.Message) (move.Decision, error) {
		decision, err := selector(ctx, msg)
		if cause := m.flags.Where.TakeUnreadable(); cause != nil {
			decision.Problem = &routing.Problem{Code: routing.ProblemBodyCorrupt,
				Text: "--where cannot read the body: " + cause.Error() + "; select them by a property or a header instead"}
			if errors.Is(cause, message.ErrBodyTooLarge) {
				decision.Problem.Code = routing.ProblemBodyTooLarge
			}
		}
		return decision, err
	}
}

// addUnreadProblems adds the failed edits and unreadable bodies that the prescan found behind the last planned message.
// A move that is limited to a confirmed plan's count ends before it reads those messages.
func (m *moveRun) addUnreadProblems(result *move.Result, limit int64) {
	if m.prescan == nil || limit == m.flags.limit || result.MovedCount != limit || limit != m.prescan.SelectedCount {
		return
	}
	codes := []routing.ProblemCode{routing.ProblemEditFailed, routing.ProblemBodyCorrupt, routing.ProblemBodyTooLarge}
	for _, planned := range m.prescan.Problems {
		if !slices.Contains(codes, planned.Code) {
			continue
		}
		if index := slices.IndexFunc(result.Problems, planned.HasSameCause); index >= 0 {
			result.Problems[index].Count = max(result.Problems[index].Count, planned.Count)
		} else {
			result.Problems = append(result.Problems, planned)
		}
	}
}
