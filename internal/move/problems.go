package move

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/routing"
)

// maxProblemKinds bounds the list of problems, since every message of a queue could have its own.
const maxProblemKinds = 50

// loadAndSelect loads a delivery and passes it to selector. index is its 1-based position in the source.
func loadAndSelect(ctx context.Context, selector Selector, delivery Delivery, index int64) (*message.Message, Decision, error) {
	msg, err := delivery.Load()
	if err != nil {
		return nil, Decision{}, err
	}
	if msg.Unreadable != "" {
		text := fmt.Sprintf("the message at position %d cannot be read over AMQP 0-9-1 (%s); remove it with an AMQP 1.0 client or the management UI",
			index, msg.Unreadable)
		return msg, Decision{Problem: &routing.Problem{Code: routing.ProblemUnreadable, Subject: strconv.FormatInt(index, 10), Text: text}}, nil
	}
	decision, err := selector(ctx, msg)
	if err != nil {
		return msg, Decision{}, err
	}
	return msg, decision, nil
}

// addProblem counts one message under problem, and returns the updated list.
func addProblem(problems []*routing.Problem, problem *routing.Problem, messageID string) []*routing.Problem {
	entry := problem
	if len(problems) >= maxProblemKinds {
		entry = &routing.Problem{Code: routing.ProblemOther, Text: "other problems, too many to list"}
	}
	for _, known := range problems {
		if known.HasSameCause(problem) || known.HasSameCause(entry) {
			known.Count++
			return problems
		}
	}
	added := *entry
	added.Count, added.Example = 1, messageID
	return append(problems, &added)
}
