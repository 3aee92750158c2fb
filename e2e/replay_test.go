package e2e

import (
	"math"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestReplayIsRateLimitedAndAudited(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 300)
		o := u.runAction(0, "replay", "dlq", "--rate", "100", "--reason", "the fix is out", allowNoConsumers)
		assertEqual(u.T, "moved, skipped, remaining, duplicates", []int64{o.Moved, o.Skipped, *o.Remaining, o.Duplicates}, []int64{300, 0, 0, 0})
		if o.Seconds < 2.9 {
			u.T.Errorf("300 messages at 100/s took %.2f s", o.Seconds)
		}
		u.drainAndAssertIDs("work", brokertest.ListIDs(300, nil))
		u.runCLI(0, "audit", "list").assertOutputContains(o.ID, "the fix is out", "replay", "300")
		u.runCLI(0, "audit", "show", o.ID[:6]).assertOutputContains(o.ID, "300", "work")
		u.runCLI(0, "audit", "show", o.ID[:6], "-o", "json").assertOutputContains(`"moved":300`, `"messages":300`)
		u.runCLI(0, "audit", "find", "299", "-o", "json").assertOutputContains(`"queue":"dlq"`, `"to":"work"`, "the fix is out")
		u.runCLI(0, "audit", "verify", "-o", "json").assertOutputContains(`"records":2,`, `"ledgers":1,`)
		if log := u.readFile("state/audit.jsonl") + u.readFile("state/ledgers/"+o.ID+".jsonl"); strings.Contains(log, u.Password) || strings.Contains(log, `\"n\"`) {
			u.T.Error("the audit log contains a password or a body")
		}
	})
}

func TestReplayReachesOnlyTheOrigin(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("dlq", queueType)
		u.BindQueue("dlq", "dlx", "direct", "order.paid")
		u.DeclareQueue("work", queueType, amqp.Table{"x-dead-letter-exchange": "dlx"})
		u.DeclareQueue("sibling", queueType)
		u.DeclareQueue("copied", queueType)
		u.BindQueue("work", "events", "topic", "order.*")
		u.BindQueue("sibling", "events", "topic", "order.*")
		u.BindQueue("copied", "events", "topic", "audit")
		u.Publish("events", "order.paid", 5, func(i int) amqp.Publishing {
			m := brokertest.NewNumberedMessage(i)
			m.Headers["CC"] = []any{"audit"}
			return m
		})
		for range 2 {
			u.RejectN("work", 5)
			u.WaitForReadyCount("dlq", 5)
			u.runAction(0, "replay", "dlq", allowNoConsumers)
		}
		actual := u.DrainQueue("work")
		assertEqual(u.T, "work", brokertest.ParseIDs(actual), brokertest.ListIDs(5, nil))
		assertEqual(u.T, "the key and the replay count", []any{actual[0].RoutingKey, actual[0].Headers["x-spillway-replays"], actual[0].Headers["x-death"]},
			[]any{"order.paid", "2", nil})
		u.drainAndAssertIDs("sibling", brokertest.ListIDs(5, nil))
		u.drainAndAssertIDs("copied", brokertest.ListIDs(5, nil))
	})
}

func TestReplayUsesExchangeThatRoutesOnlyToOrigin(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 0)
	u.BindQueue("work", "orders", "direct", "new")
	u.Publish("orders", "new", 3, brokertest.NewNumberedMessage)
	u.RejectN("work", 3)
	u.WaitForReadyCount("dlq", 3)
	u.runAction(0, "replay", "dlq", allowNoConsumers)
	d := u.DrainQueue("work")[0]
	assertEqual(t, "the route", []string{d.Exchange, d.RoutingKey}, []string{"orders", "new"})
}

func TestReplaySkipsDelayQueueAsOrigin(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("dlq", "classic")
	u.DeclareQueue("delay", "classic", amqp.Table{"x-message-ttl": int32(1), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq"})
	u.DeclareQueue("work", "classic", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "delay"})
	u.PublishNumbered("work", 4)
	u.RejectN("work", 4)
	u.WaitForReadyCount("dlq", 4)
	assertEqual(t, "destinations", u.runAction(0, "replay", "dlq", allowNoConsumers).To, map[string]int64{"work": 4})
}

func TestReplayFindsFrameworkOrigins(t *testing.T) {
	u := newTestClient(t)
	for _, q := range []string{"errors", "spring", "spring-a", "spring-b", "mt", "nsb", "rebus"} {
		u.DeclareQueue(q, "classic")
	}
	u.BindQueue("spring", "shop", "topic", "order.#")
	u.BindQueue("spring-a", "shop", "topic", "both")
	u.BindQueue("spring-b", "shop", "topic", "both")
	headers := []amqp.Table{
		{"x-original-exchange": "shop", "x-original-routingKey": "order.paid", "x-exception-message": "no stock"},
		{"MT-Fault-InputAddress": "rabbitmq://mq.example.com/shop/mt?bind=true", "MT-Redelivery-Count": int32(3)},
		{"NServiceBus.FailedQ": []byte("nsb")},
		{"rbs2-source-queue": "rebus", "rbs2-delivery-count": "5"},
		{"x-original-exchange": "shop", "x-original-routingKey": "both"},
		{"x-death": "garbage"},
		{},
	}
	u.Publish("", "errors", len(headers), func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		m.Headers = headers[i]
		return m
	})
	p := u.runCLI(5, "replay", "errors", allowNoConsumers, "--yes", "-o", "json").assertOutputContains("spring-a", "spring-b", "x-death")
	assertEqual(t, "destinations", decodeJSON[action.Outcome](p).To, map[string]int64{"spring": 1, "mt": 1, "nsb": 1, "rebus": 1})
	assertEqual(t, "distinct problems", len(decodeJSON[action.Outcome](p).Problems), 3)
	assertEqual(t, "Spring's key", u.DrainQueue("spring")[0].RoutingKey, "order.paid")
	assertEqual(t, "cleared counts", []any{u.DrainQueue("mt")[0].Headers["MT-Redelivery-Count"], u.DrainQueue("rebus")[0].Headers["rbs2-delivery-count"]},
		[]any{nil, nil})
	u.drainAndAssertIDs("errors", []int{4, 5, 6})
}

func TestReplayLimitIsExact(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 500)
		u.runCLI(0, "inspect", "dlq", "--limit", "200")
		u.runAction(0, "replay", "dlq", "--limit", "7", allowNoConsumers)
		u.runAction(0, "replay", "dlq", "--limit", "130", "--rate", "unlimited", allowNoConsumers)
		u.runAction(0, "replay", "dlq", "--limit", "10", "--where", "body.n % 2 == 0", allowNoConsumers)
		moved := func(i int) bool { return i < 137 || i < 157 && i%2 == 0 }
		u.drainAndAssertIDs("work", brokertest.ListIDs(500, moved))
		u.drainAndAssertIDs("dlq", brokertest.ListIDs(500, func(i int) bool { return !moved(i) }))
	})
}

func TestWherePreservesOrderOfUnselectedMessages(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 9000)
		o := u.runAction(0, "replay", "dlq", "--where", `headers.tenant == "t1"`, "--rate", "unlimited", allowNoConsumers)
		assertEqual(u.T, "moved, skipped, remaining", []int64{o.Moved, o.Skipped, *o.Remaining}, []int64{3000, 6000, 6000})
		u.drainAndAssertIDs("work", brokertest.ListIDs(9000, func(i int) bool { return i%3 == 1 }))
		u.drainAndAssertIDs("dlq", brokertest.ListIDs(9000, func(i int) bool { return i%3 != 1 }))
	})
}

func TestReplayRequiresConfirmation(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 10)
	u.runRefused("no-consumers", "replay", "dlq", "--yes").assertOutputContains("work", "--allow no-consumers")
	u.runRefused("confirmation", "replay", "dlq", allowNoConsumers).assertOutputContains("--yes")
	plan := u.runAction(0, "replay", "dlq", allowNoConsumers, "--dry-run").Plan
	assertEqual(t, "count, destination, and absence of an undo", []any{*plan.Messages, plan.To[0].Queue, plan.NoUndo != ""}, []any{int64(10), "work", true})
	u.runCLI(2, "replay", "dlq", "--yes", "--where", "headers.a == ").assertOutputContains("--where")
	u.runCLI(2, "replay", "dlq", "--force").assertOutputContains("--force", "--allow")
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(10, nil))
	assertEqual(t, "logged refusals", len(decodeJSON[auditlog.AuditList](u.runCLI(0, "audit", "list", "-o", "json")).Actions), 2)
}

func TestReplayNeverCreatesItsOrigin(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 5)
	_, err := u.Channel().QueueDelete("work", false, false, false)
	brokertest.RequireNoError(t, err)
	u.runRefused("destination", "replay", "dlq", "--yes", allowNoConsumers).assertOutputContains("work")
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(5, nil))
	u.runCLI(1, "diagnose", "work")
}

func TestOriginDeletedDuringReplay(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 600)
	p := u.startCLI("replay", "dlq", "--rate", "100", "--yes", allowNoConsumers, "-o", "json")
	u.waitForMovedCount(20)
	deleted, err := u.Channel().QueueDelete("work", false, false, false)
	brokertest.RequireNoError(t, err)
	o := decodeJSON[action.Outcome](p.assertExitCode(5))
	// The broker confirms and then deletes messages that are in flight to a queue being deleted: at most one publish window.
	if left := u.FetchReadyCount("dlq"); left+int(o.Moved) != 600 || int(o.Moved) > deleted+32 {
		t.Fatalf("%d were deleted with the queue, %d are left, and %d were reported moved", deleted, left, o.Moved)
	}
}

func TestForeignUserIDRequiresOverride(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 0)
	u.Publish("", "work", 3, func(i int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(i)
		m.UserId = localbroker.User
		return m
	})
	u.RejectN("work", 3)
	u.WaitForReadyCount("dlq", 3)
	other := u.withEnv("SPILLWAY_URL=" + u.AddUser("monitoring", ".*", ".*", ".*"))
	other.runCLI(4, "replay", "dlq", "--yes", allowNoConsumers).assertOutputContains("--allow drop-user-id")
	other.runCLI(5, "forward", "dlq", "--to", "work", "--yes").assertOutputContains("--allow drop-user-id")
	u.WaitForReadyCount("dlq", 3)
	other.runAction(0, "replay", "dlq", allowNoConsumers, "--allow", "drop-user-id")
	d := u.DrainQueue("work")[0]
	assertEqual(t, "user_id and its header", []any{d.UserId, d.Headers["x-spillway-user-id"]}, []any{"", localbroker.User})
}

func TestReplayWithoutConfigurePermission(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 0)
	u.DeclareQueue("sibling", "classic")
	u.BindQueue("work", "events", "fanout", "")
	u.BindQueue("sibling", "events", "fanout", "")
	u.Publish("events", "order.paid", 3, brokertest.NewNumberedMessage)
	u.RejectN("work", 3)
	u.WaitForReadyCount("dlq", 3)
	limited := u.withEnv("SPILLWAY_URL=" + u.AddUser("management", "^$", ".*", ".*"))
	limited.runCLI(0, "inspect", "dlq", "-o", "json").assertOutputContains(`"origin":"work"`, `"reason":"rejected"`)
	limited.runRefused("no-lock", "replay", "dlq", "--yes", allowNoConsumers)
	limited.runRefused("new-routing-key", "replay", "dlq", "--yes", allowNoConsumers, "--allow", "no-lock")
	limited.runAction(0, "replay", "dlq", allowNoConsumers, "--allow", "no-lock,new-routing-key")
	assertEqual(t, "the key", u.DrainQueue("work")[0].RoutingKey, "work")
	u.drainAndAssertIDs("sibling", brokertest.ListIDs(3, nil))
}

func TestReplayLoopGuardRefusesSixthReplay(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 1)
	for range 5 {
		u.runAction(0, "replay", "dlq", allowNoConsumers)
		u.RejectN("work", 1)
		u.WaitForReadyCount("dlq", 1)
	}
	u.runRefused("replay-loop", "replay", "dlq", "--yes", allowNoConsumers).assertOutputContains("--allow replay-loop")
	u.runAction(0, "replay", "dlq", allowNoConsumers, "--allow", "replay-loop")
}

// deadLetterRoutes are queue arguments that dead-letter into dlq.
var deadLetterRoutes = map[string]amqp.Table{
	"named exchange":   {"x-dead-letter-exchange": "dlx"},
	"default exchange": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq"},
}

func runForEachDeadLetterRoute(t *testing.T, n int, test func(u *testClient)) {
	t.Parallel()
	for name, args := range deadLetterRoutes {
		t.Run(name, func(t *testing.T) {
			u := newTestClient(t)
			u.DeclareQueue("dlq", "classic")
			u.BindQueue("dlq", "dlx", "fanout", "")
			u.DeclareQueue("work", "classic", args)
			u.DeclareQueue("other", "classic", args)
			u.PublishNumbered("work", n)
			u.RejectN("work", n)
			u.WaitForReadyCount("dlq", n)
			test(u)
		})
	}
}

func assertCircuitBreakerOpened(t testing.TB, outcome action.Outcome) {
	t.Helper()
	if outcome.Bounced == 0 || !strings.Contains(*outcome.Error, "--allow "+action.GuardBounces) {
		t.Fatalf("bounced = %d with error %q, expected the circuit breaker to stop the replay", outcome.Bounced, *outcome.Error)
	}
}

func TestBreakerStopsAReplayThatFailsAgain(t *testing.T) {
	runForEachDeadLetterRoute(t, 5000, func(u *testClient) {
		failed := u.startConsumer("work", 10, rejectDelivery)
		assertCircuitBreakerOpened(u.T, u.runAction(5, "replay", "dlq"))
		u.WaitForReadyCount("dlq", 5000)
		if n := failed.Load(); n >= 250 {
			u.T.Errorf("%d failed again", n)
		}
		assertCircuitBreakerOpened(u.T, u.runAction(5, "replay", "dlq", "--rate", "100"))
		u.WaitForReadyCount("dlq", 5000)
		assertEqual(u.T, "duplicates", u.drainAndCountDuplicates(5000, "dlq"), 0)
	})
}

func TestBreakerIgnoresOtherQueuesDeadLetters(t *testing.T) {
	runForEachDeadLetterRoute(t, 1000, func(u *testClient) {
		done := u.startConsumer("work", 10, ackDelivery)
		u.startConsumer("other", 10, rejectDelivery)
		ch, err := u.Conn().Channel()
		brokertest.RequireNoError(u.T, err)
		go func() {
			for ch.Publish("", "other", false, false, amqp.Publishing{}) == nil {
				time.Sleep(20 * time.Millisecond)
			}
		}()
		o := u.runAction(0, "replay", "dlq", "--rate", "100", "--where", `origin == "work"`)
		assertEqual(u.T, "moved", o.Moved, 1000)
		brokertest.WaitUntil(u.T, "all consumed", func() bool { return done.Load() == 1000 })
	})
}

func testAdaptiveReplayBoundsDestinationDepth(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 3000)
	done := u.startConsumer("work", 5, func(d amqp.Delivery) error { time.Sleep(4 * time.Millisecond); return d.Ack(false) })
	p := u.startCLI("replay", "dlq", "--yes")
	peakDepth := 0
	brokertest.WaitUntil(t, "all consumed", func() bool { peakDepth = max(peakDepth, u.FetchReadyCount("work")); return done.Load() == 3000 })
	p.assertExitCode(0)
	if peakDepth > 1000 {
		t.Errorf("peak depth of work = %d, expected at most 1000", peakDepth)
	}
}

// The rate and the budget are upper bounds, so CPU load cannot fail this test. BenchmarkRate measures their accuracy.
func testReplayObeysRateAndBudget(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 1400)
	o := u.runAction(0, "replay", "dlq", "--rate", "200", "--limit", "1000", allowNoConsumers)
	if rate := float64(o.Moved) / o.Seconds; rate > 204 {
		t.Errorf("--rate 200 gave %.1f/s", rate)
	}
	u.drainAndAssertIDs("work", brokertest.ListIDs(1000, nil))

	u.RunWorkloads(scenario.Workload{Queue: "live",
		Phases: []scenario.Phase{{Arrivals: scenario.Arrivals{Rate: 60}, Handling: scenario.Handling{Consumers: 1, Prefetch: 50}}}})
	brokertest.WaitUntil(t, "live traffic in the statistics", func() bool {
		q, err := u.Client().FetchQueue(t.Context(), "live")
		return err == nil && math.Abs(q.Stats.PublishSeries.Rate-60) < 5
	})
	u.runRefused("budget", "replay", "dlq", "--to", "live", "--budget", "30", "--yes").assertOutputContains("30/s")
	o = u.runAction(0, "replay", "dlq", "--to", "live", "--budget", "100", "--rate", "unlimited")
	if float64(o.Moved)/o.Seconds > 60 {
		t.Errorf("a budget of 100 beside 60 live gave %.1f/s", float64(o.Moved)/o.Seconds)
	}
}
