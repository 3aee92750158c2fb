package message

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestFingerprintIdentifiesMessageAcrossMoves(t *testing.T) {
	original := Message{RoutingKey: "orders", Publishing: amqp.Publishing{Body: []byte("{}"), Expiration: "100", Headers: amqp.Table{"a": 1, "b": "x"}}}
	for name, test := range map[string]struct {
		modify  func(*Message)
		isEqual bool
	}{
		"parked":      {func(m *Message) { m.Park() }, true},
		"moved":       {func(m *Message) { m.Headers[ActionHeader] = "1" }, true},
		"body":        {func(m *Message) { m.Body = []byte("[]") }, false},
		"header":      {func(m *Message) { m.Headers["a"] = 2 }, false},
		"message ID":  {func(m *Message) { m.MessageId = "1" }, false},
		"routing key": {func(m *Message) { m.RoutingKey = "other" }, false},
	} {
		modified := original.Copy()
		test.modify(&modified)
		if isEqual := modified.ComputeFingerprint() == original.ComputeFingerprint(); isEqual != test.isEqual {
			t.Errorf("%s: fingerprints are equal: %v, expected %v", name, isEqual, test.isEqual)
		}
	}
}
