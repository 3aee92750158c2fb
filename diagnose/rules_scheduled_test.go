package diagnose

import (
	"slices"
	"strings"
	"testing"
)

func buildCeleryQueue(phases ...ratePhase) Queue {
	q := buildRateQueue("reminders", phases...)
	q.ConsumerDetails = []Consumer{{Connection: "worker", Product: "py-amqp"}}
	return q
}

func buildHoldingPhase(seconds float64) ratePhase {
	return ratePhase{seconds: seconds, published: 2, delivered: 2}
}

func TestMessagesHeldUntilTheirTimeAreScheduled(t *testing.T) {
	for seconds := 15.0; seconds <= 900; seconds += 5 {
		phases := []ratePhase{buildHoldingPhase(min(seconds, 240)), buildAckingPhase(max(0, min(seconds, 600)-240), 2),
			{seconds: max(0, min(seconds-600, 200)), acked: 2}}
		for _, q := range []Queue{buildCeleryQueue(phases...), buildRateQueue("reminders.DQ", phases...)} {
			assertStateAndCause(t, classifyByName(nil, q)[q.Name], Parked, Scheduled)
		}
	}
	idle := buildCeleryQueue(buildHoldingPhase(30), ratePhase{seconds: 300})
	assertStateAndCause(t, classifyByName(nil, idle)[idle.Name], Parked, Scheduled)
}

func TestSuspendedSchedulerIsStalled(t *testing.T) {
	silent := buildRateQueue("reminders.DQ", buildHoldingPhase(100))
	silent.ConsumerDetails[0].HasMissedHeartbeats = true
	for name, c := range map[string]struct {
		queue         Queue
		isKickAdvised bool
	}{
		"Celery with a full window":   {buildCeleryQueue(buildHoldingPhase(100), ratePhase{seconds: 25, published: 2}), true},
		"Celery after its first acks": {buildCeleryQueue(buildHoldingPhase(240), buildAckingPhase(120, 2), ratePhase{seconds: 25, published: 2}), true},
		"Dramatiq without heartbeats": {silent, true},
		"Dramatiq with overdue acks":  {buildRateQueue("reminders.DQ", buildHoldingPhase(240), buildAckingPhase(120, 2), buildHoldingPhase(25)), false},
		"Dramatiq with a full window": {buildRateQueue("reminders.DQ", buildHoldingPhase(100), ratePhase{seconds: 25, published: 2}), false},
		"a client that is not Celery": {buildRateQueue("reminders", buildHoldingPhase(40)), true},
	} {
		t.Run(name, func(t *testing.T) {
			v := classifyByName(nil, c.queue)[c.queue.Name]
			assertStateAndCause(t, v, Stalled, HungConsumers)
			if hasAdvisedCommand(v, "kick") != c.isKickAdvised || !c.isKickAdvised && hasAdvisedCommand(v, "runbook") {
				t.Errorf("advice is %v, expected kick: %v", v.Advice, c.isKickAdvised)
			}
		})
	}
}

func TestSchedulerRestartIsNotAnIncident(t *testing.T) {
	for seconds, expected := range map[float64]State{5: Parked, 25: Stalled} {
		q := buildRateQueue("reminders.DQ", buildHoldingPhase(100), ratePhase{seconds: 5, routedIn: 40, rejected: 40}, ratePhase{seconds: seconds, published: 2})
		q.Consumers, q.ConsumerDetails = new(int64(0)), nil
		if v := classifyByName(nil, q)[q.Name]; v.State != expected {
			t.Errorf("state %v s after the workers left is %s, expected %s", seconds, v.State, expected)
		}
	}
}

func TestDelayQueueWithPerMessageTTLIsScheduled(t *testing.T) {
	later, work := buildRateQueue("later", ratePhase{seconds: 120, published: 2}), buildRateQueue("orders", buildAckingPhase(120, 10))
	addDeadLetterRoute(&later, &work)
	assertStateAndCause(t, classifyByName(nil, later, work)["later"], Parked, Scheduled)

	source, dead := buildRateQueue("orders", ratePhase{seconds: 120, published: 2}), buildRateQueue("orders.dlq", buildAckingPhase(120, 1))
	addDeadLetterRoute(&source, &dead)
	assertStateAndCause(t, classifyByName(nil, source, dead)["orders"], Stalled, NoConsumers)
}

func TestRetryQueueHasSteadyVerdictAndTrueRate(t *testing.T) {
	for _, failed := range []float64{0.2, 10} {
		for _, depth := range []int64{0, 4} {
			queues := retryLayouts["reject to a TTL queue"](failed)
			if failed < 1 {
				queues[1].Ready = &depth
			}
			v := classifyByName(nil, queues...)["hold"]
			assertStateAndCause(t, v, Parked, Scheduled)
			assertWithinTenPercent(t, "in_rate", v.InRate, 2*failed)
		}
	}
}

func TestAbandonedNeedsEvidence(t *testing.T) {
	for name, expected := range map[string]Cause{"amq.gen-JzTY20BRgKO-HjmUJj0wLg": Abandoned, "events.0b9f3c1e-52a7-4d41-9c55-7e1f0a6b2d80": Abandoned,
		"prices.anonymous.Qx3": Abandoned, "orders": NoConsumers, "orders.20270101": NoConsumers} {
		if v := classifyByName(nil, buildRateQueue(name, ratePhase{seconds: 300, published: 2}))[name]; v.Cause != expected || len(v.Advice) == 0 {
			t.Errorf("%s has cause %q and advice %v, expected %q and advice", name, v.Cause, v.Advice, expected)
		}
	}
	expiring := buildRateQueue("prices", ratePhase{seconds: 300, published: 2})
	expiring.Expires = true
	assertStateAndCause(t, classifyByName(nil, expiring)["prices"], Parked, Abandoned)

	work := buildRateQueue("jobs.0b9f3c1e-52a7-4d41-9c55-7e1f0a6b2d80", buildAckingPhase(100, 2), ratePhase{seconds: 200, published: 2})
	work.Consumers, work.ConsumerDetails = new(int64(0)), nil
	assertStateAndCause(t, classifyByName(nil, work)[work.Name], Stalled, NoConsumers)
}

func TestNewTemporaryQueueIsHealthy(t *testing.T) {
	verdicts := classifyByName(nil, Queue{Name: "celery@host.celery.pidbox"}, Queue{Name: "rpc", Exclusive: true}, Queue{Name: "orders"})
	assertStateAndCause(t, verdicts["celery@host.celery.pidbox"], Healthy, "")
	assertStateAndCause(t, verdicts["rpc"], Healthy, "")
	assertStateAndCause(t, verdicts["orders"], Unknown, "")
}

func TestRoleOverridesInference(t *testing.T) {
	for _, c := range []struct {
		name  string
		role  Role
		state State
		cause Cause
	}{
		{"orders", RoleDelay, Parked, Scheduled},
		{"orders", RoleDeadLetter, Parked, DeadLetters},
		{"orders.errors", RoleWork, Stalled, NoConsumers},
		{"amq.gen-JzTY20BRgKO", RoleWork, Stalled, NoConsumers},
	} {
		q := buildRateQueue(c.name, ratePhase{seconds: 120, published: 2})
		assertStateAndCause(t, classifyByName(map[string]Role{c.name: c.role}, q)[c.name], c.state, c.cause)
	}
	work, other := buildRateQueue("orders", buildAckingPhase(120, 10)), buildRateQueue("review", ratePhase{seconds: 120, published: 10})
	assertStateAndCause(t, classifyByName(map[string]Role{"review": RoleDeadLetter}, work, other)["orders"], Stalled, Failing)
	other.Name = "orders.errors"
	assertStateAndCause(t, classifyByName(map[string]Role{other.Name: RoleWork}, work, other)["orders"], Healthy, "")
}

func TestPendingDeadLettersAreEvidence(t *testing.T) {
	q := buildRateQueue("orders", buildAckingPhase(60, 10))
	q.PendingDeadLetters = 731
	evidence := classifyByName(nil, q)["orders"].Evidence
	if !slices.ContainsFunc(evidence, func(line string) bool { return strings.Contains(line, "731") }) {
		t.Errorf("evidence is %v, expected the count 731", evidence)
	}
}

func TestLaggingDepthOfSchedulerIsNotRejection(t *testing.T) {
	// If the depth is read before the counters, the newest deliveries are missing from it, as rejected messages would be.
	for seconds, expected := range map[float64]Cause{5: Scheduled, 10: Scheduled, 30: Rejecting} {
		q := buildCeleryQueue(buildHoldingPhase(60), ratePhase{seconds: seconds, published: 2, delivered: 2, rejected: 2})
		if v := classifyByName(nil, q)[q.Name]; v.Cause != expected {
			t.Errorf("cause with %v s of deliveries missing from the depth is %q, expected %q", seconds, v.Cause, expected)
		}
	}
}
