package messages

import (
	"context"
	"errors"
	"sync"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

// messageVisitor receives a selected message, and a function that returns its failure.
type messageVisitor func(*message.Message, func() message.Failure)

// scanQueue passes each matching message of queue to visit, without its error envelope, and requeues every message.
func (s *selectionFlags) scanQueue(ctx context.Context, env *operation.Invocation, queue string, visit messageVisitor) (move.ScanResult, error) {
	job, ctx, err := env.NewJob(ctx, queue, action.MessagesLock, action.Options{})
	if err != nil {
		return move.ScanResult{}, err
	}
	defer job.Close()
	source, err := job.PrepareSource(ctx)
	if err != nil {
		return move.ScanResult{}, err
	}
	scan := move.Scan{Limit: s.limit, Select: func(ctx context.Context, fetched *message.Message) (move.Decision, error) {
		m := fetched.UnwrapEnvelope()
		failure := newFailureResolver(ctx, job.Router(), m)
		if !s.matchesFilter(m, failure) {
			return move.Decision{}, nil
		}
		visit(m, failure)
		return move.Decision{IsSelected: true}, nil
	}}
	result, err := job.Scan(ctx, source, scan, action.ScanForReport)
	for _, problem := range result.Problems {
		env.Notifyf("Omitted: %s.", problem.Text)
	}
	if unackedCount := source.Info.Unacked.Value; err == nil && result.InitialCount == 0 && unackedCount > 0 && source.Count.Consumers > 0 {
		env.Notifyf("The consumers hold %s, which a scan cannot read. `%s` shows any that they keep requeueing.",
			text.FormatPlural(unackedCount, "unacked message"), job.FormatCommand("quarantine", queue, "--dry-run"))
	}
	return result.ScanResult, err
}

// newFailureResolver returns a function that parses the failure of msg on its first call.
// If the headers record only an exchange and a routing key, it resolves the origin queue through router.
func newFailureResolver(ctx context.Context, router *routing.Router, msg *message.Message) func() message.Failure {
	return sync.OnceValue(func() message.Failure {
		failure, err := msg.ParseFailure()
		if err == nil && failure.Queue == "" {
			failure.Queue, _, err = router.ResolveOrigin(ctx, failure)
		}
		if !errors.Is(err, message.ErrNoOrigin) { // A message that never failed has no origin.
			debuglog.IgnoreError("resolve the origin of a message", err)
		}
		return failure
	})
}
