package e2e

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

// quarantineCase is a workload in which consumers fail on poisonCount messages.
type quarantineCase struct {
	poisonCount int
	start       func(*poisonWorkload)
	// requeuesGood is set if the consumers themselves requeue good messages.
	requeuesGood bool
}

func runQuarantineCases(t *testing.T, cases map[string]quarantineCase) {
	t.Parallel()
	for name, test := range cases {
		for queueKind := range poisonQueueArguments {
			t.Run(name+"/"+queueKind, func(t *testing.T) {
				w := newPoisonWorkload(newTestClient(t), queueKind)
				test.start(w)
				outcome := w.runAction(0, "quarantine", "work", "--limit", strconv.Itoa(test.poisonCount), "--for", "60s", "--yes")
				t.Logf("%s took %.1f s", t.Name(), outcome.Seconds)
				w.assertOnlyPoisonTaken(outcome, test.poisonCount)
				// The broker requeues a delivery that is on its way when a consumer is cancelled.
				if queueKind == "quorum-limited" && !test.requeuesGood && w.maxDeliveryCount > 1 {
					t.Errorf("a good message was requeued %d times", w.maxDeliveryCount)
				}
			})
		}
	}
}

func TestQuarantineTakesOnlyRequeuedMessage(t *testing.T) {
	runQuarantineCases(t, map[string]quarantineCase{
		"flowing": {poisonCount: 1, start: func(w *poisonWorkload) {
			w.startRequeueingConsumers(2, 10, 10*time.Millisecond)
			w.startPublisher()
			w.publishPoison(1)
		}},
		"stalled": {poisonCount: 1, start: func(w *poisonWorkload) {
			w.publishPoison(1)
			w.publishGood(1000)
			w.startRequeueingConsumers(1, 1, 10*time.Millisecond)
		}},
	})
}

func TestLongQuarantineSeparatesPoisonFromItsNeighbors(t *testing.T) {
	runQuarantineCases(t, map[string]quarantineCase{
		"slow retry": {poisonCount: 1, start: func(w *poisonWorkload) {
			w.startRequeueingConsumers(3, 1, 2*time.Second)
			w.startPublisher()
			w.publishPoison(1)
		}},
		"many": {poisonCount: 12, start: func(w *poisonWorkload) {
			w.publishPoison(12)
			w.publishGood(500)
			w.startRequeueingConsumers(2, 4, 5*time.Millisecond)
		}},
		"crash": {poisonCount: 1, requeuesGood: true, start: func(w *poisonWorkload) {
			w.publishPoison(1)
			w.publishGood(100)
			w.startCrashingConsumer(13, 400*time.Millisecond)
		}},
		"batch": {poisonCount: 1, requeuesGood: true, start: func(w *poisonWorkload) {
			w.publishGood(7)
			w.publishPoison(1)
			w.publishGood(30)
			w.startBatchConsumer(16)
		}},
	})
}

func TestQuarantineLeavesTransientFailures(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		w := newPoisonWorkload(u, queueType)
		var deliveryCount atomic.Int64
		w.startConsumer("work", 10, func(d amqp.Delivery) error {
			if deliveryCount.Add(1)%5 == 0 {
				return d.Nack(false, true)
			}
			return w.ackGood(d)
		})
		w.startPublisher()
		w.assertOnlyPoisonTaken(w.runAction(0, "quarantine", "work", "--for", "4s", "--yes"), 0)
	})
}

func TestQuarantinePlanWhereAndUndo(t *testing.T) {
	t.Parallel()
	for queueKind := range poisonQueueArguments {
		t.Run(queueKind, func(t *testing.T) {
			w := newPoisonWorkload(newTestClient(t), queueKind)
			w.startRequeueingConsumers(1, 10, 10*time.Millisecond)
			w.publishPoison(2)
			w.startPublisher()
			plan := w.runAction(0, "quarantine", "work", "--dry-run").Plan
			if len(plan.Samples) == 0 || plan.Samples[0].Body != `{"n":"invalid"}` {
				t.Fatalf("the plan's samples are %+v", plan.Samples)
			}
			first := w.runAction(0, "quarantine", "work", "--where", `message_id == "poison-1"`, "--limit", "1", "--yes")
			w.runAction(0, "undo", first.ID, "--yes")
			w.assertOnlyPoisonTaken(w.runAction(0, "quarantine", "work", "--where", `body.n == "invalid"`, "--limit", "2", "--yes"), 2)
		})
	}
}

func TestQuarantineWhereTakesReadyMessagesAndKeepsOrder(t *testing.T) {
	t.Parallel()
	for queueKind := range poisonQueueArguments {
		t.Run(queueKind, func(t *testing.T) {
			w := newPoisonWorkload(newTestClient(t), queueKind)
			w.publishGood(3000)
			outcome := w.runAction(0, "quarantine", "work", "--where", `body.n % 100 == 7`, "--limit", "30", "--yes")
			w.drainAndAssertIDs(outcome.CreatedResources[0].Name, brokertest.ListIDs(3000, func(i int) bool { return i%100 == 7 }))
			w.WaitForReadyCount("work", 2970)
			w.drainAndAssertIDs("work", brokertest.ListIDs(3000, func(i int) bool { return i%100 != 7 }))
		})
	}
}

func TestLongQuarantineStopsAtOutage(t *testing.T) {
	w := newPoisonWorkload(newTestClient(t), "classic")
	w.publishPoison(200)
	w.startRequeueingConsumers(1, 10, time.Millisecond)
	outcome := w.runAction(5, "quarantine", "work", "--for", "60s", "--yes")
	assertEqual(t, "moved", outcome.Moved, 20)
}

func TestQuarantineRefusesSingleActiveConsumer(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("work", queueType, amqp.Table{"x-single-active-consumer": true})
		u.startConsumer("work", 1, ackDelivery)
		assertEqual(u.T, "guard", u.runAction(4, "quarantine", "work", "--yes").Guard, new(action.GuardSource))
	})
}

func TestPoisonRunbookReportsWhetherItChangedAnything(t *testing.T) {
	w := newPoisonWorkload(newTestClient(t), "classic")
	w.startRequeueingConsumers(1, 10, 10*time.Millisecond)
	w.startPublisher()
	runPoisonRunbook := func(watch string) runbooks.Result {
		return decodeJSON[runbooks.Result](w.runCLI(0, "runbook", "run", "poison", "--set", "queue=work", "--set", "watch="+watch, "--yes", "-o", "json"))
	}
	assertEqual(t, "changed without a poison message", runPoisonRunbook("1s").Changed, false)
	w.publishPoison(1)
	result := runPoisonRunbook("6s")
	assertEqual(t, "changed and moved", []bool{result.Changed, result.Moved == 1}, []bool{true, true})
}

// BenchmarkQuarantine times the whole command on one poison message among 100 good ones a second.
func BenchmarkQuarantine(b *testing.B) {
	for queueKind := range poisonQueueArguments {
		b.Run(queueKind, func(b *testing.B) {
			w := newPoisonWorkload(newTestClientFor(brokertest.NewVhost(b)), queueKind)
			w.startRequeueingConsumers(2, 10, 10*time.Millisecond)
			w.startPublisher()
			w.publishPoison(1)
			time.Sleep(6 * time.Second) // The loop is in the broker's statistics by the time that an operator sees it.
			startTime := time.Now()
			outcome := w.runAction(0, "quarantine", "work", "--limit", "1", "--yes")
			b.ReportMetric(time.Since(startTime).Seconds(), "seconds")
			w.assertOnlyPoisonTaken(outcome, 1)
			b.ReportMetric(float64(w.maxDeliveryCount), "max-delivery-count")
		})
	}
}
