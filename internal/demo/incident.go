package demo

import (
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/scenario"
)

const (
	// baselineDuration is the time that the broker needs to record the normal rates, so that a surge can be detected.
	baselineDuration = 16 * time.Second
	// surgeDuration gives the user time to try an action before the surge ends.
	surgeDuration = 4 * time.Minute
	// rejectDuration is long enough for the consumers to dead-letter the preloaded messages.
	rejectDuration = 2 * time.Second

	deadLetterQueue = "payments.dlq"
)

// expectedStates is the state of each queue after the verdicts have stabilized.
var expectedStates = map[string]diagnose.State{
	"orders": diagnose.Slow, "invoices": diagnose.Stalled, "emails": diagnose.Surge, "payments": diagnose.Healthy, deadLetterQueue: diagnose.Parked,
}

// buildIncidentWorkloads returns the queues of an online shop. Each has a fault that one of Spillway's actions can fix.
func buildIncidentWorkloads() []scenario.Workload {
	newConsumers := func(prefetch int, handlerDuration time.Duration) scenario.Handling {
		return scenario.Handling{Consumers: 2, Prefetch: prefetch, HandlerDuration: handlerDuration}
	}
	newArrivals := func(rate float64) scenario.Arrivals { return scenario.Arrivals{Rate: rate, Poisson: true} }

	highLatency := newConsumers(1, 5*time.Millisecond)
	highLatency.Delay = 20 * time.Millisecond
	hung := newConsumers(10, 20*time.Millisecond)
	hung.Fault = scenario.Hang
	rejecting := newConsumers(20, 2*time.Millisecond)
	rejecting.Fault = scenario.Reject
	emailConsumers := newConsumers(10, 20*time.Millisecond)

	return []scenario.Workload{
		{Queue: "orders", Preload: 600, Phases: []scenario.Phase{{Arrivals: newArrivals(110), Handling: highLatency}}},
		{Queue: "invoices", Preload: 150, Phases: []scenario.Phase{{Arrivals: newArrivals(20), Handling: hung}}},
		{Queue: "emails", Args: amqp.Table{"x-queue-type": "quorum"}, Phases: []scenario.Phase{
			{Arrivals: newArrivals(40), Handling: emailConsumers},
			{At: baselineDuration, Arrivals: newArrivals(320), Handling: emailConsumers},
			{At: baselineDuration + surgeDuration, Arrivals: newArrivals(40), Handling: emailConsumers}}},
		{Queue: "payments", DeadLetters: deadLetterQueue, Preload: 300, Phases: []scenario.Phase{
			{Handling: rejecting},
			{At: rejectDuration, Arrivals: newArrivals(60), Handling: newConsumers(20, 5*time.Millisecond)}}},
	}
}
