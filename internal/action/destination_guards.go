package action

import (
	"fmt"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// minSafeExpires is the lowest x-expires that outlasts an ordinary outage of a queue's consumers.
	minSafeExpires = time.Hour
	// maxListedItems is the number of keys or IDs that a message names, so that it stays short.
	maxListedItems = 4
)

// DestinationFacts is the input of the destination guards.
type DestinationFacts struct {
	*routing.Destination
	// Verdict is nil if the queue was not diagnosed.
	Verdict *diagnose.Verdict
	// NeedsConsumers is set if the messages are meant to be processed now.
	NeedsConsumers bool
	// NeedsDurability is set if the source keeps the messages over a broker restart.
	NeedsDurability    bool
	HasDeadLetterRoute bool
}

// IsHolding reports whether the destination is a holding queue.
func (d DestinationFacts) IsHolding() bool { return strings.HasPrefix(d.Name, diagnose.HoldingPrefix) }

// destinationGuards run in this order. Each check returns a violation, or "".
var destinationGuards = []struct {
	name  string
	check func(DestinationFacts) string
}{
	{GuardNoConsumers, checkHasConsumers},
	{GuardTemporaryDestination, checkIsPermanent},
	{GuardShortTTL, checkMessageTTL},
	{GuardUnknownSetting, checkUnknownSettings},
	{GuardRejectingDestination, checkRejectingConsumers},
	{GuardFullDestination, checkRemainingCapacity},
	{GuardBudget, checkRateBudget},
}

// ValidateDestination runs the destination guards, and returns the first violation that is not overridden, or nil.
func (p *Plan) ValidateDestination(d DestinationFacts) *routing.Problem {
	var firstProblem *routing.Problem
	for _, guard := range destinationGuards {
		if guard.name == GuardNoConsumers && !d.NeedsConsumers || guard.name == GuardBudget && d.Budget == 0 {
			continue
		}
		result := p.RecordGuard(guard.name, guard.check(d))
		if result.IsRefused() && firstProblem == nil {
			firstProblem = &routing.Problem{Guard: guard.name, Text: result.Text}
		}
	}
	p.addDestinationNotes(d)
	return firstProblem
}

func (p *Plan) addDestinationNotes(d DestinationFacts) {
	if !d.NeedsConsumers && d.Count.Consumers == 0 && !d.IsHolding() {
		p.AddNote("Queue %s has no consumers.", d.Name)
	}
	if d.Settings.MaxLength != nil || d.Settings.MaxBytes != nil {
		p.AddNote("Queue %s has a length limit, so messages are sent only while it has free capacity.", d.Name)
	}
	if d.Settings.TTL != nil && d.HasDeadLetterRoute {
		p.AddNote("Queue %s dead-letters a message after its TTL of %s.", d.Name, text.FormatDuration(*d.Settings.TTL))
	}
	if d.Verdict != nil && d.Verdict.State.IsIncident() && d.Verdict.Cause != diagnose.NoConsumers {
		p.AddNote("%s is %s now. %s", d.Name, d.Verdict.State, d.Verdict.Summary)
	}
}

// checkHasConsumers counts a client that polls with basic.get as a consumer.
func checkHasConsumers(d DestinationFacts) string {
	stats := d.Info.Stats
	isPolled := stats.GetSeries.Rate+stats.GetNoAckSeries.Rate > 0 && stats.CompletionRate() > 0
	if d.Count.Consumers > 0 || isPolled {
		return ""
	}
	return fmt.Sprintf("queue %s has no consumers; start its consumers first", d.Name)
}

func checkIsPermanent(d DestinationFacts) string {
	switch {
	case d.Info.Exclusive || d.Info.AutoDelete:
		return fmt.Sprintf("queue %s is exclusive or auto-delete, so it is deleted with its messages when its client disconnects; choose a durable queue", d.Name)
	case !d.Info.Durable && d.NeedsDurability:
		return fmt.Sprintf("queue %s is not durable, so a restart of its node deletes it with its messages; choose a durable queue", d.Name)
	case d.Settings.Expires != nil && (d.Count.Consumers == 0 || *d.Settings.Expires < minSafeExpires):
		return fmt.Sprintf("queue %s is deleted with its messages after %s without a consumer (expires); choose another queue, or exempt it from the policy",
			d.Name, text.FormatDuration(*d.Settings.Expires))
	}
	return ""
}

func checkMessageTTL(d DestinationFacts) string {
	if d.HasDeadLetterRoute || !d.HasShortTTL() {
		return ""
	}
	return fmt.Sprintf("queue %s drops a message after its TTL of %s, and has no dead-letter route; add one, or choose another queue",
		d.Name, text.FormatDuration(*d.Settings.TTL))
}

func checkUnknownSettings(d DestinationFacts) string {
	if len(d.Settings.UnknownKeys) == 0 {
		return ""
	}
	return fmt.Sprintf("queue %s has %s, which Spillway does not know, and which may drop messages; check its effect first",
		d.Name, text.FormatList(d.Settings.UnknownKeys, maxListedItems))
}

func checkRejectingConsumers(d DestinationFacts) string {
	if d.Verdict == nil || d.HasDeadLetterRoute {
		return ""
	}
	dropsMessages := d.Verdict.Cause == diagnose.Rejecting || d.Verdict.Cause == diagnose.Poison && d.Settings.DeliveryLimit != nil
	if !dropsMessages {
		return ""
	}
	return fmt.Sprintf("the consumers of queue %s reject every message, and it has no dead-letter route; fix the consumers first", d.Name)
}

func checkRemainingCapacity(d DestinationFacts) string {
	maxLength := d.Settings.MaxLength
	if maxLength == nil || d.Count.Consumers > 0 {
		return ""
	}
	capacity := *maxLength - int64(d.Count.Ready)
	switch {
	case capacity <= 0:
		return fmt.Sprintf("queue %s is at its max-length of %s, and has no consumers; start its consumers, or raise max-length",
			d.Name, text.FormatCount(*maxLength))
	case d.PlannedCount > capacity:
		return fmt.Sprintf("queue %s has capacity for %s of the %s, and its max-length of %s would drop or reject the rest; add --limit %d, or raise max-length",
			d.Name, text.FormatCount(capacity), text.FormatPlural(d.PlannedCount, "message"), text.FormatCount(*maxLength), capacity)
	}
	return ""
}

func checkRateBudget(d DestinationFacts) string {
	publishRate := d.Info.Stats.PublishSeries.Rate
	if d.Budget <= 0 || publishRate < d.Budget {
		return ""
	}
	return fmt.Sprintf("queue %s already receives %s, and its budget is %s; retry when its publish rate is lower",
		d.Name, text.FormatRate(publishRate), text.FormatRate(d.Budget))
}
