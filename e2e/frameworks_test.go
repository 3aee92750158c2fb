package e2e

import (
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// publishRejected publishes count messages to the queue work, and rejects them to the queue dlq.
func (u *testClient) publishRejected(count int, buildMessage func(index int) amqp.Publishing) {
	u.DeclareQueue("dlq", "classic")
	u.DeclareQueue("work", "classic", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq"})
	u.Publish("", "work", count, buildMessage)
	u.RejectN("work", count)
	u.WaitForReadyCount("dlq", count)
}

func formatDramatiqBody(index, retryCount int) string {
	exception := fmt.Sprintf("KeyError: 'sku-%d'", index)
	if index%3 == 0 {
		exception = fmt.Sprintf("TimeoutError: no reply in %d ms", index)
	}
	return fmt.Sprintf(`{"queue_name":"work","actor_name":"charge","args":[9007199254740993],"kwargs":{},"options":{"retries":%d,"traceback":%q},`+
		`"message_id":"task-%d","message_timestamp":1}`, retryCount, "Traceback (most recent call last):\n  File \"a.py\", line 1\n"+exception+"\n", index)
}

func TestDramatiqDeadLettersAreGroupedAndReset(t *testing.T) {
	u := newTestClient(t)
	u.publishRejected(342, func(index int) amqp.Publishing { return amqp.Publishing{Body: []byte(formatDramatiqBody(index, 3))} })
	groups := decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "dlq", "-o", "json")).Groups
	assertEqual(t, "groups", []any{len(groups), groups[0].Count, *groups[0].Task, *groups[0].Error}, []any{2, int64(228), "charge", "KeyError: 'sku-<n>'"})
	assertEqual(t, "moved", u.runAction(0, "replay", "dlq", "--where", groups[1].Where, allowNoConsumers).Moved, 114)
	for index, delivery := range u.DrainQueue("work") {
		assertEqual(t, "body", string(delivery.Body), formatDramatiqBody(3*index, 0))
	}
	u.runCLI(0, "audit", "find", "task-3", "-o", "json").assertOutputContains(`"to":"work"`)
}

func TestReplayResetsRetryHeaders(t *testing.T) {
	u := newTestClient(t)
	headers := []amqp.Table{
		{"lang": "py", "task": "charge", "id": "1", "retries": int32(3)},
		{"__TypeId__": "shop.Order", "retry-count": int64(3)},
		{"task": "ordinary", "retries": int32(3)},
	}
	u.publishRejected(len(headers), func(index int) amqp.Publishing { return amqp.Publishing{Headers: headers[index]} })
	groups := decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "dlq", "-o", "json")).Groups
	assertEqual(t, "group count", len(groups), 3)
	for _, group := range groups {
		assertEqual(t, group.Where, decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "dlq", "--where", group.Where, "-o", "json")).Matched, 1)
	}
	u.runAction(0, "replay", "dlq", allowNoConsumers)
	replayed := u.DrainQueue("work")
	assertEqual(t, "counts", []any{replayed[0].Headers["retries"], replayed[1].Headers["retry-count"], replayed[2].Headers["retries"]},
		[]any{int32(0), nil, int32(3)})
}

func TestReplayClearsRascalImmediateNack(t *testing.T) {
	u := newTestClient(t)
	rascal := amqp.Table{"originalQueue": "work", "originalExchange": "shop", "originalRoutingKey": "order.paid", "error": amqp.Table{"message": "timeout"},
		"recovery": amqp.Table{"work": amqp.Table{"immediateNack": true, "xDeath": amqp.Table{"count": int8(0)}}}}
	u.publishRejected(1, func(int) amqp.Publishing { return amqp.Publishing{Headers: amqp.Table{"rascal": rascal}} })
	u.runAction(0, "replay", "dlq", "--where", `error == "timeout" && reason == "rejected"`, allowNoConsumers)
	replayed := u.DrainQueue("work")[0]
	delete(rascal, "recovery")
	assertEqual(t, "routing key and header", []any{replayed.RoutingKey, replayed.Headers["rascal"]}, []any{"order.paid", rascal})
}

func buildEasyNetQEnvelope(index int) amqp.Publishing {
	body := fmt.Sprintf(`{"RoutingKey":"order.paid","Exchange":"shop","Queue":"work","Exception":"System.Exception: closed","Message":"{\"n\": %d}",`+
		`"DateTime":"2027-01-01T10:00:00Z","BasicProperties":{"Type":"Shop.Order","CorrelationId":"c%[1]d","DeliveryMode":2,`+
		`"Headers":{"tenant":{"Type":14,"Value":"dDE="}}}}`, index)
	return amqp.Publishing{Type: "EasyNetQ.SystemMessages.Error, EasyNetQ", Body: []byte(body)}
}

func TestReplayUnwrapsEasyNetQEnvelopes(t *testing.T) {
	u := newTestClient(t)
	for _, queue := range []string{"errors", "work", "sibling"} {
		u.DeclareQueue(queue, "classic")
	}
	u.BindQueue("work", "shop", "topic", "#")
	u.BindQueue("sibling", "shop", "topic", "#")
	u.Publish("", "errors", 3, func(index int) amqp.Publishing {
		envelope := buildEasyNetQEnvelope(index)
		if index == 2 {
			envelope.Body = envelope.Body[:100]
		}
		return envelope
	})
	u.runCLI(0, "peek", "errors", "--where", "body.n == 1", "-o", "json").assertOutputContains(`"task":"Shop.Order"`, `"origin":"work"`, `"tenant":"t1"`)
	u.runAction(0, "replay", "errors", "--where", `body.n == 0 && headers.tenant == "t1"`, allowNoConsumers)
	u.runAction(5, "replay", "errors", "--to", "sibling", allowNoConsumers)
	for index, queue := range []string{"work", "sibling"} {
		replayed := u.DrainQueue(queue)
		actual := replayed[0]
		assertEqual(t, queue, []any{len(replayed), string(actual.Body), actual.RoutingKey, actual.Type, actual.CorrelationId,
			actual.DeliveryMode, actual.Headers["tenant"]},
			[]any{1, fmt.Sprintf(`{"n": %d}`, index), "order.paid", "Shop.Order", fmt.Sprint("c", index), amqp.Persistent, "t1"})
	}
	assertEqual(t, "invalid envelopes", u.FetchReadyCount("errors"), 1)
	u.runCLI(0, "audit", "find", "c1", "-o", "json").assertOutputContains(`"to":"sibling"`)
}

func TestReplayResolvesSymfonyDelayQueues(t *testing.T) {
	const redeliveryHeader = `X-Message-Stamp-Symfony\Component\Messenger\Stamp\RedeliveryStamp`
	u := newTestClient(t)
	for _, queue := range []string{"failed", "orders", "events_orders", "emails", "unbound"} {
		u.DeclareQueue(queue, "classic")
	}
	u.BindQueue("orders", "app_events", "fanout", "")
	u.BindQueue("emails", "messages", "fanout", "")
	delayQueues := []string{"delay_app_events_orders_4000_retry", "delay_messages__500_delay", "delay__unbound_1000_retry", "delay_other_missing_1000_retry"}
	u.Publish("", "failed", len(delayQueues), func(index int) amqp.Publishing {
		m := brokertest.NewNumberedMessage(index)
		m.Headers[redeliveryHeader] = `[{"retryCount":3}]`
		m.Headers["x-death"] = []any{amqp.Table{"queue": delayQueues[index], "reason": "expired", "count": int64(1), "exchange": "delays",
			"routing-keys": []any{delayQueues[index]}, "time": time.Now()}}
		return m
	})
	outcome := u.runAction(5, "replay", "failed", allowNoConsumers)
	assertEqual(t, "destinations", outcome.To, map[string]int64{"orders": 1, "emails": 1, "unbound": 1})
	assertEqual(t, "retry stamp", u.DrainQueue("orders")[0].Headers[redeliveryHeader], nil)
	u.drainAndAssertIDs("failed", []int{3})
}
