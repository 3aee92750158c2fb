package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/text"
)

// BudgetSaturation is the fraction of a queue's budget at which more consumers cannot add throughput.
const BudgetSaturation = 0.9

// FutileScaleCauses lists the causes for which more consumers only add failures.
var FutileScaleCauses = []Cause{Poison, Rejecting, Failing, RetryInflation, Broker}

// Restrictions is the configuration that makes Spillway refuse an action on a queue. The zero value restricts nothing.
type Restrictions struct {
	IsReadOnly, RequiresReason              bool
	LacksScaleCommand, LacksPrefetchCommand bool
	// Budget is the highest rate for the queue's downstream in messages per second, or 0 for no limit.
	Budget float64
}

// Each find...Obstacle method mirrors the guards of a command. It returns the reason for a refusal
// followed by the prerequisite or the alternative, or "" if no refusal is expected.

func (b *adviceBuilder) findCollectorObstacle(alternative string) string {
	if !b.snapshot.IsCollectorDisabled {
		return ""
	}
	return "the broker's metrics collector is off, so it lists no consumers; enable the collector first, or " + alternative
}

func (b *adviceBuilder) findKickObstacle() string {
	if b.queue.Exclusive || b.queue.AutoDelete && b.verdict.Cause != SomeConsumersHung {
		return "the queue is exclusive or auto-delete, so closing its connection deletes its messages; unblock the application instead, " +
			"or restart it if the messages may be lost"
	}
	hasConnection := func(c Consumer) bool { return c.Connection != "" }
	if b.queue.hasUncountedConsumer() && !slices.ContainsFunc(b.queue.ConsumerDetails, hasConnection) {
		return "the broker does not name the connection of an AMQP 1.0 consumer; restart the consumers manually"
	}
	return b.findCollectorObstacle("restart the consumers manually")
}

func (b *adviceBuilder) findScaleObstacle() string {
	outRate, budget := b.verdict.OutRate, b.restrictions.Budget
	switch {
	case b.queue.Exclusive:
		return "the queue is exclusive, so only its own connection can consume it; add consumers in that application instead"
	case b.queue.SingleActive:
		return "the queue has a single active consumer, so additional consumers would be idle; shard it first"
	case slices.Contains(FutileScaleCauses, b.verdict.Cause):
		return "additional consumers would only add failures; fix those first"
	case budget > 0 && outRate != nil && *outRate >= BudgetSaturation*budget:
		return fmt.Sprintf("completions are at the queue's budget of %s; raise budget in the config first", text.FormatRate(budget))
	case b.restrictions.LacksScaleCommand && !b.snapshot.IsCollectorDisabled:
		return "the queue has no scale_command; set one in the config first, or add the instances manually"
	}
	return b.findCollectorObstacle("add the instances manually")
}

func (b *adviceBuilder) findPrefetchObstacle() string {
	hasDriver := slices.ContainsFunc(b.queue.ConsumerDetails, func(c Consumer) bool { return c.UsesPackage || strings.HasPrefix(c.Label, "Shovel ") })
	if b.restrictions.LacksPrefetchCommand && !hasDriver && !b.snapshot.IsCollectorDisabled {
		return "the consumers have no prefetch driver; set a prefetch_command in the config first, or change the prefetch in the application"
	}
	return b.findCollectorObstacle("change the prefetch in the application")
}

// findReadObstacle applies to each command that fetches the messages of queue.
func (b *adviceBuilder) findReadObstacle(queue *Queue) string {
	switch {
	case queue.Exclusive:
		return "the queue is exclusive, so only its own connection can read it; change that application instead"
	case queue.Type == "stream":
		return "the queue is a stream; use a stream client instead"
	case queue.Type == "quorum" && queue.SingleActive && queue.Instances() > 0:
		return "the queue delivers only to its single active consumer; stop its consumers first"
	case queue.DeliveryLimit != nil && b.restrictions.IsReadOnly:
		return "a read-only context cannot protect messages from the queue's delivery limit; select a writable one with --context first"
	}
	return ""
}

// findMoveObstacle applies to each command that publishes the messages of the queue.
func (b *adviceBuilder) findMoveObstacle() string {
	obstacle := b.findReadObstacle(b.queue)
	if obstacle == "" && len(b.snapshot.Alarms) > 0 {
		return "the broker has an alarm, which blocks publishing; clear it first"
	}
	return obstacle
}
