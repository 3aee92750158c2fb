package messages

import (
	"context"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/text"
)

// planCount sets the number of messages that the plan moves, and returns it as a phrase.
func (m *moveRun) planCount(availableCount int64) string {
	p, count, isExact := m.job.Plan, availableCount, m.flags.Where == nil && !m.flags.hasEdits()
	if s := m.prescan; s != nil && s.coversMove {
		count, isExact = s.SelectedCount, true
		for _, problem := range s.Problems {
			if isRefusingGuard(problem.Guard) {
				count += problem.Count // The plan is refused because of them, and shows what it would move.
			}
		}
	}
	if limit := m.flags.effectiveLimit(); limit > 0 {
		count = min(count, limit)
	}
	if saved := m.flags.SavedPlan; saved != nil && saved.Messages != nil {
		p.CheckGuard(action.GuardSavedPlan, *saved.Messages == 0 && count > 0, "the saved plan moves 0 messages; save a new plan")
	}
	p.Messages, p.Ready = &count, &availableCount
	phrase := text.FormatPlural(count, "message")
	if !isExact {
		phrase = "up to " + phrase
	}
	if m.flags.Where != nil {
		phrase += " where " + m.flags.Where.Source
	}
	if m.flags.hasEdits() {
		phrase += ", edited,"
	}
	return phrase
}

// buildRateLimit combines --rate with the context's max_rate. isAdaptive applies only if --rate is not given.
func (m *moveRun) buildRateLimit(isAdaptive bool) ratecontrol.RateLimit {
	limit := ratecontrol.RateLimit{IsAdaptive: isAdaptive && m.flags.rate == nil, Max: float64(m.job.Context.MaxRate)}
	if m.flags.rate != nil {
		limit.Rate = *m.flags.rate
	}
	return limit
}

// planRate describes the rate limit and the duration in the plan.
func (m *moveRun) planRate(limit ratecontrol.RateLimit) {
	p, rate := m.job.Plan, limit.Rate
	switch {
	case limit.IsAdaptive:
		p.Pace = "adaptive: canary messages first, then the rate at which the consumers ack"
		if limit.Max > 0 {
			p.Pace += ", up to the context's max_rate of " + text.FormatRate(limit.Max)
		}
		return
	case limit.Max > 0 && (rate == 0 || rate > limit.Max):
		p.Pace, rate = text.FormatRate(limit.Max)+", the context's max_rate", limit.Max
	case rate == 0:
		p.Pace = "unlimited"
	default:
		p.Pace = text.FormatRate(rate)
	}
	if rate > 0 && p.Messages != nil {
		p.Seconds = new(float64(*p.Messages) / rate)
	}
}

// planUnselected states in the plan what happens to the messages that a filter does not select.
func (m *moveRun) planUnselected(ctx context.Context, queue *queuesource.Queue) {
	if m.flags.Where == nil {
		return
	}
	p := m.job.Plan
	const republished = "republished to the tail of the queue, which restarts their TTL and delivery count"
	switch maxHeldCount := queue.EstimateMaxHeldCount(ctx); {
	case queue.Settings.DelayedRetry:
		p.AddNote("A requeue would delay the unselected messages, so they are %s.", republished)
	case queue.Count.Consumers > 0:
		p.AddNote("Unselected messages are held for at most %s, so that the consumers get them. If the move takes longer, they are %s.",
			text.FormatDuration(queuesource.LiveHoldTimeout), republished)
	case int64(queue.Count.Ready) > maxHeldCount:
		p.AddNote("The broker has memory to hold about %s unselected messages. If there are more, they are all %s; their order is preserved.",
			text.FormatCount(maxHeldCount), republished)
	default:
		p.AddNote("Unselected messages are requeued in order. If that would approach their delivery limit, TTL or the consumer timeout, " +
			"they are republished in order instead.")
	}
}
