package message

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func FuzzParseFailure(f *testing.F) {
	f.Add(`{"x-death":[{"table":{"queue":"work","reason":"rejected","count":{"int64":"1"},"routing-keys":["k"],"time":{"timestamp":"5"}}}]}`)
	f.Add(`{"MT-Fault-InputAddress":"rabbitmq://h/v/q?x","NServiceBus.TimeOfFailure":"2027-01-01 10:00:00:123456 Z","x-death":7}`)
	f.Fuzz(func(t *testing.T, headers string) {
		m, err := ParseArchived([]byte(`{"v":1,"body":"","headers":` + headers + `}`))
		if err != nil {
			return
		}
		failure, err := m.ParseFailure()
		if err == nil && !failure.hasOrigin() {
			t.Fatal("the origin has neither a queue nor an exchange")
		}
		replayed := m.UnwrapEnvelope().Copy()
		if err := replayed.PrepareForReplay(failure); err == nil && replayed.Headers["x-death"] != nil {
			t.Fatal("PrepareForReplay did not delete x-death")
		}
	})
}

func buildDeathEntry(queue, reason string) amqp.Table {
	return amqp.Table{"queue": []byte(queue), "reason": reason, "count": "1", "exchange": "x", "routing-keys": []any{queue + ".key"}, "time": int64(1700000000)}
}

func TestParseFailureSelectsOriginQueue(t *testing.T) {
	for expected, m := range map[string]Message{
		"work": {Publishing: amqp.Publishing{Headers: amqp.Table{"x-death": []any{buildDeathEntry("delay", "expired"),
			buildDeathEntry("work", "rejected"), buildDeathEntry("old", "rejected")}}}},
		"full": {Publishing: amqp.Publishing{Headers: amqp.Table{"x-death": []any{buildDeathEntry("full", "maxlen"),
			buildDeathEntry("delay", "expired")}}}},
		"a b":     {Publishing: amqp.Publishing{Headers: amqp.Table{"MT-Fault-InputAddress": "queue:a%20b"}}},
		"billing": {Queue: "billing_skipped"},
		"newer": {Publishing: amqp.Publishing{Headers: amqp.Table{"rbs2-source-queue": "older", ReplaysHeader: "1",
			"x-death": []any{buildDeathEntry("newer", "rejected")}}}},
	} {
		if f, err := m.ParseFailure(); f.Queue != expected {
			t.Errorf("got %q (%v), expected %q", f.Queue, err, expected)
		}
	}
}
