package messages

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// unknownCount is the message count of a destination if the plan cannot predict it.
	unknownCount = -1
	// maxDiagnosedDestinations bounds the time that a plan spends on diagnosis.
	maxDiagnosedDestinations = 8
	// maxListedAlarmCount keeps a refusal short if every node has an alarm.
	maxListedAlarmCount = 2
)

// prepareSource locks the source queue, and configures the router for its messages.
func (m *moveRun) prepareSource(ctx context.Context) (*queuesource.Queue, error) {
	m.prefetchPlanInputs(ctx)
	queue, err := m.job.PrepareSource(ctx)
	if err == nil && m.router != nil {
		m.router.PersistsTransient = queue.Info.Type == "quorum"
		m.router.IgnoresExpiration = m.job.Undoes != ""
		m.isSourceDurable = queue.Info.Durable
	}
	return queue, err
}

// collectFacts sets the destination's budget, and returns the input of the destination guards.
func (m *moveRun) collectFacts(ctx context.Context, d *routing.Destination, messageCount int64) action.DestinationFacts {
	d.Budget, d.PlannedCount = float64(m.job.Config.QueueSettings(d.Name).Budget), max(messageCount, 0)
	if m.flags.budget != nil && *m.flags.budget > 0 && (d.Budget == 0 || *m.flags.budget < d.Budget) {
		d.Budget = *m.flags.budget
	}
	hasRoute, err := m.router.HasDeadLetterRoute(ctx, d)
	if err != nil {
		slog.Debug("cannot read the dead-letter route", "queue", d.Name, "error", err)
	}
	facts := action.DestinationFacts{Destination: d, NeedsConsumers: m.needsConsumers, HasDeadLetterRoute: hasRoute, NeedsDurability: m.isSourceDurable}
	if m.router == m.job.Router() && !facts.IsHolding() && len(m.job.Plan.To) < maxDiagnosedDestinations {
		facts.Verdict = m.job.ObserveOnce(ctx, d.Name).Verdict
	}
	return facts
}

// planDestinations reads the queues that are to receive messages, and runs their guards.
func (m *moveRun) planDestinations(ctx context.Context, counts map[string]int64) error {
	p := m.job.Plan
	names := slices.Sorted(maps.Keys(counts))
	m.prefetchDestinations(ctx, names)
	for _, name := range names {
		d, err := m.router.ResolveDestination(ctx, name)
		if err != nil {
			return err
		}
		if m.flags.SavedPlan != nil && !m.flags.SavedPlan.HasDestination(name) && !IsHoldingQueue(name) {
			p.AddNote("%s is not in the saved plan, so the messages for it are not moved.", name)
			continue
		}
		if d.Problem != nil {
			p.RecordGuard(action.GuardDestination, d.Problem.Text)
			continue
		}
		count := counts[name]
		if limit := m.flags.effectiveLimit(); limit > 0 {
			count = min(count, limit)
		}
		facts := m.collectFacts(ctx, d, count)
		target := action.Target{Queue: name, Ready: d.Count.Ready, Consumers: d.Count.Consumers}
		if count != unknownCount {
			target.Messages = &count
		}
		if facts.Verdict != nil {
			target.State = string(facts.Verdict.State)
		}
		if d.Budget > 0 {
			p.AddNote("%s receives at most %s, including live traffic.", name, text.FormatRate(d.Budget))
		}
		p.ValidateDestination(facts)
		p.To = append(p.To, target)
	}
	return nil
}

// planAlarm refuses to publish to a broker that would block the connection.
func (m *moveRun) planAlarm(ctx context.Context) error {
	alarms, err := m.listDestinationAlarms(ctx)
	debuglog.IgnoreError("list alarms", err)
	m.job.Plan.CheckGuard(action.GuardAlarm, len(alarms) > 0, "the broker has a %s, and blocks publishers; clear the alarm first",
		text.FormatList(alarms, maxListedAlarmCount))
	if len(alarms) > 0 {
		return m.job.Plan.FirstRefusal()
	}
	return nil
}

func (m *moveRun) listDestinationAlarms(ctx context.Context) ([]string, error) {
	if m.router == m.job.Router() {
		return m.job.RequestAlarms(ctx).Wait()
	}
	return m.router.Client.ListAlarms(ctx)
}

// isRefusingGuard reports whether one message with a problem of this guard refuses the whole plan.
func isRefusingGuard(guard string) bool {
	return slices.Contains([]string{routing.GuardUserID, routing.GuardRoutingKey, routing.GuardShortTTL, routing.GuardAMQP10}, guard)
}

// planProblems turns the problems that the prescan found into refusals, or into notes if the other messages can move.
func (m *moveRun) planProblems() {
	if m.prescan == nil {
		return
	}
	movesNothing := m.prescan.coversMove && m.prescan.SelectedCount == 0
	for _, problem := range m.prescan.Problems {
		reason := fmt.Sprintf("%s cannot move: %s", text.FormatPlural(problem.Count, "message"), problem.Text)
		if isRefusingGuard(problem.Guard) || movesNothing {
			m.job.Plan.RecordGuard(cmp.Or(problem.Guard, action.GuardDestination), reason)
		} else {
			m.job.Plan.AddNote("%s.", reason)
		}
	}
}

// validateUnplannedDestination runs the guards for a destination that is first used during the move, and that the plan did not list.
func (m *moveRun) validateUnplannedDestination(ctx context.Context, d *routing.Destination) {
	facts := m.collectFacts(ctx, d, d.PlannedCount)
	isOutsideSaved := m.flags.SavedPlan != nil && !m.flags.SavedPlan.HasDestination(d.Name) && !facts.IsHolding()
	isOutsideConfirmed := m.job.ConfirmedPlan != nil && m.prescan != nil && m.prescan.coversMove && !m.job.ConfirmedPlan.HasDestination(d.Name)
	if isOutsideSaved || isOutsideConfirmed {
		d.Problem = &routing.Problem{Code: routing.ProblemDestinationUnplanned, Subject: d.Name,
			Text: d.Name + " was not in the plan; rerun the command for a plan that includes it"}
	} else if !m.job.Plan.HasDestination(d.Name) {
		scratch := *m.job.Plan
		scratch.Guards, scratch.Notes = nil, nil
		d.Problem = scratch.ValidateDestination(facts)
		if d.Problem != nil {
			d.Problem.Code, d.Problem.Subject = routing.ProblemDestinationRefused, d.Name
		}
	}
}
