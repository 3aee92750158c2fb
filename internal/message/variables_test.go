package message

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

func TestConditionsEvaluateMessageVariables(t *testing.T) {
	m := Message{RoutingKey: "order.paid", Publishing: amqp.Publishing{MessageId: "4711", Body: []byte(`{"id":9007199254740993,"items":[{"qty":2}]}`),
		Headers: amqp.Table{"tenant": []byte("t1"), "tries": uint8(3), "text": "10", "x-death": []any{buildDeathEntry("work", "rejected")}}}}
	for source, expected := range map[string]bool{
		`headers.tenant == "t1"`: true, `headers.tries > 2`: true, `headers.text > 9`: true, `message_id == 4711`: true,
		`headers.absent == "x"`: false, `headers.absent != "x"`: false, `headers.absent < 1`: false,
		`headers.absent not in ["x"]`: false, `headers.absent contains "x"`: false,
		`headers.absent == nil`: true, `not (headers.absent in ["x"])`: true, `headers.tenant not in ["x"]`: true,
		`body.a.b.c > 1 || origin == "work"`: true, `type != "x"`: false,
		`body.id == 9007199254740993`: true, `body.id == 9007199254740992`: false, `any(body.items, .qty == 2)`: true, `body.items[5].qty == 2`: false,
		`died_at < "2024-01-01"`: true, `died_at > now() - duration("1h")`: false, `routing_key startsWith "order."`: true,
	} {
		program, err := expression.CompileCondition(source, VariableTypes)
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		variables := m.BuildVariables(program.UsedNames, func() Failure { f, _ := m.ParseFailure(); return f })
		if actual := program.Matches(variables); actual != expected {
			t.Errorf("%s is %v", source, actual)
		}
	}
	for _, source := range []string{``, `tenant == "t1"`, `headers.a = 1`, `origin`, `size > "big"`, `origin matches "("`} {
		if _, err := expression.CompileCondition(source, VariableTypes); err == nil {
			t.Errorf("%q was accepted", source)
		}
	}
}
