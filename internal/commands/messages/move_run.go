package messages

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/async"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/amqpsink"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/routing"
)

// moveRun is the state that the commands which move messages share between Plan and Apply.
// Plan runs a second time after a prompt, on the same moveRun.
type moveRun struct {
	flags *MoveAction
	env   *operation.Invocation
	job   *action.Job
	// router reaches the destinations' cluster. It is nil if the destination is a file.
	router *routing.Router
	// needsConsumers is set if the destinations are meant to process the messages now.
	needsConsumers  bool
	isSourceDurable bool
	// usesShovel is set if the broker moves the messages, so that the job publishes none.
	usesShovel bool
	// reservedPublisher is nil unless the plan has dialed it.
	reservedPublisher *async.Reservation[*amqpsink.Publisher]
	// prescan is nil until the source has been scanned.
	prescan *prescan
	// editDiffs is the sample of changes that the prescan found.
	editDiffs []action.MessageDiff
}

// isApprovedEmpty reports whether a saved or confirmed plan moves no message.
func (m *moveRun) isApprovedEmpty() bool {
	isEmpty := func(p *action.Plan) bool { return p != nil && p.Messages != nil && *p.Messages == 0 }
	return isEmpty(m.flags.SavedPlan) || isEmpty(m.job.ConfirmedPlan)
}

// runMove runs mv, and fills in the outcome. verb is what happened to a message, as in "Replayed".
func (m *moveRun) runMove(ctx context.Context, mv move.Move, controller *ratecontrol.Controller, o *action.Outcome, verb string) error {
	if m.isApprovedEmpty() {
		o.Summary = "There were no messages to move."
		return nil
	}
	mv.Limit, mv.Control, mv.Ledger, mv.Throttle = m.flags.effectiveLimit(), m.job.Control, m.job.Ledger, controller
	if confirmed := m.job.ConfirmedPlan; confirmed != nil && confirmed.Messages != nil {
		mv.Limit = *confirmed.Messages
	}
	var sink *amqpsink.Sink
	if m.router != nil {
		m.router.SetValidator(ctx, m.validateUnplannedDestination)
		sink = &amqpsink.Sink{Router: m.router, Control: m.job.Control, ReservedPublisher: m.reservedPublisher,
			LockQueue: func(ctx context.Context, queue string) error {
				return m.job.LockDestination(ctx, m.router.Client, queue)
			}}
		mv.Sink, mv.Select = sink, refuseFirstExpiring(mv.Select)
	}
	mv.OnRestart = m.env.ResetExpressionFailures
	m.env.ResetExpressionFailures()
	mv.Select = m.reportUnreadableBodies(mv.Select)
	result, err := m.runWithOriginals(ctx, mv, o)
	m.addUnreadProblems(&result, mv.Limit)
	if err == nil {
		err = controller.CheckCircuitBreaker(ctx)
	}
	o.Bounced = controller.Close()
	err = reconcileOutcome(ctx, sink, result, err, o)
	m.describeResult(result, o, verb, mv.Source.Name())
	return m.env.Call.TakeExpressionFailures(cmp.Or(err, summarizeProblems(o.Problems)))
}

// refuseFirstExpiring turns a short-ttl problem into a refusal if no message has been selected before it.
// A plan cannot check that guard without a scan, which would cost every move a delivery.
func refuseFirstExpiring(selector move.Selector) move.Selector {
	hasSelected := false
	return func(ctx context.Context, msg *message.Message) (move.Decision, error) {
		decision, err := selector(ctx, msg)
		hasSelected = hasSelected || decision.IsSelected
		if problem := decision.Problem; problem != nil && problem.Guard == action.GuardShortTTL && !hasSelected {
			return move.Decision{}, move.PermanentError{Err: &action.RefusalError{Guard: problem.Guard, Text: "the messages cannot move: " + problem.Text}}
		}
		return decision, err
	}
}

// copyWithActionID returns a copy of msg that is marked with the ID of this action.
func (m *moveRun) copyWithActionID(msg *message.Message) *message.Message {
	outgoing := msg.Copy()
	outgoing.Headers[message.ActionHeader] = m.job.ID
	return &outgoing
}

// routeToQueue applies --edit to outgoing, a copy of fetched, and returns the decision to publish it to queue.
func (m *moveRun) routeToQueue(ctx context.Context, fetched, outgoing *message.Message, queue, origin string) (move.Decision, error) {
	if problem := m.applyEdits(ctx, fetched, outgoing); problem != nil {
		return move.Decision{Problem: problem}, nil
	}
	route, problem, err := m.router.Prepare(ctx, outgoing, queue)
	return move.Decision{IsSelected: problem == nil && err == nil, Outgoing: outgoing, Route: route, Origin: origin, Problem: problem}, err
}

func (m *moveRun) wasMovedByThisJob(msg *message.Message) bool {
	id, _ := msg.LookupHeader(message.ActionHeader)
	return id == m.job.ID
}

// buildMovedMessagesFilter returns the expression that selects the messages which this action has moved.
func (m *moveRun) buildMovedMessagesFilter() string {
	return fmt.Sprintf("headers[%q] == %q", message.ActionHeader, m.job.ID)
}
