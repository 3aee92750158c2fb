package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

// startPublisher publishes message to queue at rate messages per second until the test ends.
func (u *testClient) startPublisher(queue string, rate float64, message amqp.Publishing) {
	ch := u.Channel()
	go func() {
		ticker := time.NewTicker(time.Duration(float64(time.Second) / rate))
		defer ticker.Stop()
		for range ticker.C {
			if u.T.Context().Err() != nil || ch.Publish("", queue, false, false, message) != nil {
				return
			}
		}
	}()
}

func buildDeadLetterArguments(target string) amqp.Table {
	return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}
}

// startRetryLoop declares queue, a retry queue with a 5 s TTL and a dead-letter queue. Its consumer fails one of every
// failureInterval messages: it rejects the first attempt, and publishes the second to the dead-letter queue and acks it.
func (u *testClient) startRetryLoop(queue string, rate float64, failureInterval int) {
	u.DeclareQueue(queue, "classic", buildDeadLetterArguments(queue+".retry"))
	u.DeclareQueue(queue+".retry", "classic", buildDeadLetterArguments(queue), amqp.Table{"x-message-ttl": int32(5000)})
	u.DeclareQueue(queue+".dlq", "classic")
	ch, messageCount := u.Channel(), 0
	u.startConsumer(queue, 20, func(d amqp.Delivery) error {
		if d.Headers["x-death"] == nil {
			messageCount++
			if messageCount%failureInterval == 0 {
				return d.Reject(false)
			}
		} else if err := ch.Publish("", queue+".dlq", false, false, amqp.Publishing{}); err != nil {
			return err
		}
		return d.Ack(false)
	})
	u.startPublisher(queue, rate, amqp.Publishing{})
}

// startRepublishingConsumer declares queue and target, with no route between them. Its consumer publishes each message to target and acks it.
func (u *testClient) startRepublishingConsumer(queue, target string, rate float64) {
	u.DeclareQueue(queue, "quorum")
	u.DeclareQueue(target, "quorum")
	ch := u.Channel()
	u.startConsumer(queue, 20, func(d amqp.Delivery) error {
		if err := ch.Publish("", target, false, false, amqp.Publishing{}); err != nil {
			return err
		}
		return d.Ack(false)
	})
	u.startPublisher(queue, rate, amqp.Publishing{})
}

func (u *testClient) fetchVerdictsByName() map[string]*diagnose.Verdict {
	verdicts := map[string]*diagnose.Verdict{}
	for _, v := range decodeJSON[diagnosis.Diagnosis](u.startCLI("diagnose", "--all", "-o", "json").assertExitCode(0, 3)).Queues {
		verdicts[v.Name] = v
	}
	return verdicts
}

func assertStateAndCause(t testing.TB, v *diagnose.Verdict, state diagnose.State, cause diagnose.Cause) {
	t.Helper()
	if v.State != state || v.Cause != cause {
		t.Errorf("%s is %s %q, expected %s %q: %v", v.Name, v.State, v.Cause, state, cause, v.Evidence)
	}
}

func assertWithinTolerance(t testing.TB, description string, actual *float64, expected, tolerance float64) {
	t.Helper()
	if actual == nil {
		t.Errorf("%s is null, expected %v", description, expected)
	} else if math.Abs(*actual-expected) > tolerance {
		t.Errorf("%s is %v, expected %v ± %v", description, *actual, expected, tolerance)
	}
}

func TestLongDiagnoseReadsWorkQueueWithItsGroup(t *testing.T) {
	u := newTestClient(t)
	u.declareMany(70)
	u.startRetryLoop("orders", 29, 1)
	u.startRetryLoop("emails", 8, 20)
	u.startRepublishingConsumer("billing", "billing_error", 10)
	u.DeclareQueue("reminders", "classic")
	u.DeclareQueue("later", "classic", buildDeadLetterArguments("reminders"))
	u.startConsumer("reminders", 10, ackDelivery)
	u.startPublisher("later", 2, amqp.Publishing{Expiration: "600000"})
	u.DeclareQueue("audit", "quorum", buildDeadLetterArguments("missing"),
		amqp.Table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})
	u.PublishNumbered("audit", 37)
	u.RejectN("audit", 37)
	sharedVhost := newTestClientFor(brokertest.NewVhost(t))
	sharedVhost.startRepublishingConsumer("shipping", "error", 10)
	sharedVhost.RunWorkloads(newSteadyWorkload("search", 3, keepingUp))

	// The retry delay, the statistics lag and the shortest failure window total about 35 s.
	brokertest.RequireNoError(t, wait.Sleep(t.Context(), 40*time.Second))
	u.waitForVerdict("orders", diagnose.Stalled, diagnose.Failing)
	for range 5 {
		verdicts := u.fetchVerdictsByName()
		for _, queue := range []string{"orders", "billing"} {
			assertStateAndCause(t, verdicts[queue], diagnose.Stalled, diagnose.Failing)
			assertWithinTolerance(t, "failure_ratio of "+queue, verdicts[queue].FailureRatio, 1, 0.2)
		}
		assertStateAndCause(t, verdicts["emails"], diagnose.Healthy, "")
		assertWithinTolerance(t, "failure_ratio of emails", verdicts["emails"].FailureRatio, 0.05, 0.03)
		for _, queue := range []string{"orders.retry", "emails.retry", "later"} {
			assertStateAndCause(t, verdicts[queue], diagnose.Parked, diagnose.Scheduled)
		}
		assertWithinTolerance(t, "in_rate of orders.retry", verdicts["orders.retry"].InRate, 29, 5)
		brokertest.RequireNoError(t, wait.Sleep(t.Context(), verdictPollInterval))
	}
	u.runCLI(3, "diagnose", "billing").assertOutputContains(string(diagnose.Failing), "inspect billing_error")
	u.runCLI(0, "diagnose", "emails", "emails.retry", "later")
	u.runCLI(0, "diagnose", "audit", "-o", "json").assertOutputContains("messages_dlx", "37")
	assertWithinTolerance(t, "in_rate of orders.retry alone", u.fetchVerdict("orders.retry").InRate, 29, 5)
	sharedVhost.runCLI(3, "diagnose", "shipping").assertOutputContains(string(diagnose.Failing))
	sharedVhost.runCLI(0, "diagnose", "search")
}

func TestNewReplyQueuesAreNotIncidents(t *testing.T) {
	u := newTestClient(t)
	ch := u.Channel()
	for i := range 3 {
		id := fmt.Sprintf("0b9f3c1e-52a7-3d41-9c55-7e1f0a6b2d8%d", i)
		for _, queue := range []string{id, id + ".reply.celery.pidbox", "celery@worker-1.celery.pidbox"} {
			_, err := ch.QueueDelete(queue, false, false, false)
			brokertest.RequireNoError(t, err)
			_, err = ch.QueueDeclare(queue, true, true, false, false, amqp.Table{"x-expires": int32(10_000)})
			brokertest.RequireNoError(t, err)
			u.PublishNumbered(queue, i)
		}
		exclusive, err := ch.QueueDeclare("", false, true, true, false, nil)
		brokertest.RequireNoError(t, err)
		u.PublishNumbered(exclusive.Name, i)
		for _, v := range decodeJSON[diagnosis.Diagnosis](u.runCLI(0, "diagnose", "--all", "-o", "json")).Queues {
			if v.State != diagnose.Healthy && v.State != diagnose.Parked {
				t.Errorf("%s is %s, expected healthy or parked: %v", v.Name, v.State, v.Evidence)
			}
		}
	}
}
