package e2e

import (
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// retryRoute is the route by which a failed message reaches the queue "retry".
type retryRoute struct {
	exchange string
	// isRepublished is set if the consumer publishes the message and acks it, instead of rejecting it.
	isRepublished bool
}

// runForEachRetryRoute declares work, a retry queue with a 5 s TTL, and dlq with messageCount messages.
// The test's fail function sends a delivery to the retry queue.
func runForEachRetryRoute(t *testing.T, messageCount int, test func(u *testClient, fail func(amqp.Delivery) error)) {
	t.Parallel()
	for name, route := range map[string]retryRoute{
		"rejected to a named exchange":        {"retries", false},
		"rejected to the default exchange":    {"", false},
		"republished to a named exchange":     {"retries", true},
		"republished to the default exchange": {"", true},
	} {
		t.Run(name, func(t *testing.T) {
			u := newTestClient(t)
			u.DeclareQueue("dlq", "classic")
			u.DeclareQueue("retry", "classic", amqp.Table{"x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"})
			if route.exchange != "" {
				u.BindQueue("retry", route.exchange, "direct", "retry")
			}
			u.PublishNumbered("dlq", messageCount)
			if !route.isRepublished {
				u.DeclareQueue("work", "classic", amqp.Table{"x-dead-letter-exchange": route.exchange, "x-dead-letter-routing-key": "retry"})
				test(u, rejectDelivery)
				return
			}
			u.DeclareQueue("work", "classic")
			channel, err := u.Conn().Channel()
			brokertest.RequireNoError(t, err)
			test(u, func(d amqp.Delivery) error {
				if err := channel.Publish(route.exchange, "retry", false, false, amqp.Publishing{Headers: d.Headers, MessageId: d.MessageId, Body: d.Body}); err != nil {
					return err
				}
				return d.Ack(false)
			})
		})
	}
}

func delaySettlement(delay time.Duration, settle func(amqp.Delivery) error) func(amqp.Delivery) error {
	return func(d amqp.Delivery) error {
		time.Sleep(delay)
		return settle(d)
	}
}

func TestBreakerCountsFailuresInARetryQueue(t *testing.T) {
	runForEachRetryRoute(t, 665, func(u *testClient, fail func(amqp.Delivery) error) {
		u.startConsumer("work", 10, fail)
		if outcome := u.runAction(5, "replay", "dlq", "--to", "work"); outcome.Moved >= 250 || outcome.Bounced > outcome.Moved {
			u.T.Errorf("moved %d with %d failures, expected fewer than 250 and no more failures than messages", outcome.Moved, outcome.Bounced)
		}
	})
}

func TestBreakerIgnoresOtherMessagesInARetryQueue(t *testing.T) {
	runForEachRetryRoute(t, 400, func(u *testClient, fail func(amqp.Delivery) error) {
		u.startConsumer("work", 10, func(d amqp.Delivery) error {
			if d.MessageId == "live" {
				return fail(d)
			}
			return d.Ack(false)
		})
		channel, err := u.Conn().Channel()
		brokertest.RequireNoError(u.T, err)
		go func() {
			for channel.Publish("", "work", false, false, amqp.Publishing{MessageId: "live"}) == nil {
				time.Sleep(40 * time.Millisecond)
			}
		}()
		assertEqual(u.T, "moved by the canary", u.runAction(0, "replay", "dlq", "--to", "work", "--limit", "5").Moved, 5)
		assertEqual(u.T, "moved", u.runAction(0, "replay", "dlq", "--to", "work", "--rate", "100").Moved, 395)
	})
}

func TestCanaryFailsThroughARetryQueue(t *testing.T) {
	runForEachRetryRoute(t, 50, func(u *testClient, fail func(amqp.Delivery) error) {
		u.startConsumer("work", 10, fail)
		assertEqual(u.T, "failures", u.runAction(5, "replay", "dlq", "--to", "work", "--limit", "5").Bounced, 5)
	})
}

func TestCanaryFailsWhenAllItsMessagesFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		depth, limit int
		delay        time.Duration
	}{"limit 5": {50, 5, 0}, "limit 1": {50, 1, 0}, "queue of 3": {3, 0, 0}, "slow consumer": {50, 3, 1500 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			runForEachDeadLetterRoute(t, c.depth, func(u *testClient) {
				u.startConsumer("work", 10, delaySettlement(c.delay, rejectDelivery))
				args := []string{"replay", "dlq"}
				if c.limit > 0 {
					args = append(args, "--limit", strconv.Itoa(c.limit))
				}
				outcome := u.runAction(5, args...)
				assertEqual(u.T, "failures", outcome.Bounced, outcome.Moved)
			})
		})
	}
}

func TestCanaryWaitsForASlowConsumer(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 20)
		u.startConsumer("work", 10, delaySettlement(500*time.Millisecond, rejectDelivery))
		assertEqual(u.T, "failures", u.runAction(5, "replay", "dlq", "--limit", "5").Bounced, 5)
	})
}

func TestCanaryReturnsEarlyWithoutFailures(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 20)
		withoutConsumers := u.runAction(0, "replay", "dlq", "--limit", "5", allowNoConsumers)
		u.startConsumer("work", 10, ackDelivery)
		healthy := u.runAction(0, "replay", "dlq", "--limit", "5")
		u.T.Logf("%.1f s without consumers, %.1f s with a healthy consumer", withoutConsumers.Seconds, healthy.Seconds)
		if max(withoutConsumers.Seconds, healthy.Seconds) > 8 {
			u.T.Error("a replay took over 8 s, expected no wait for the statistics or the result timeout")
		}
	})
}
