package amqpconn

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

// ConsumeReplyQueue declares an exclusive queue bound to a fanout exchange of the same name, and consumes it.
// Replies use that exchange because the default exchange needs a write permission much broader than spillway.*.
func ConsumeReplyQueue(ch *amqp.Channel, name string) (<-chan amqp.Delivery, error) {
	if err := ch.ExchangeDeclare(name, "fanout", false, true, false, false, nil); err != nil {
		return nil, err
	}
	return ConsumeBoundQueue(ch, name, []management.Binding{{Source: name}})
}

// ConsumeBoundQueue declares an exclusive queue with bindings, and consumes it with automatic acks.
func ConsumeBoundQueue(ch *amqp.Channel, name string, bindings []management.Binding) (<-chan amqp.Delivery, error) {
	if _, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic"}); err != nil {
		return nil, err
	}
	for _, b := range bindings {
		if err := ch.QueueBind(name, b.Key, b.Source, false, amqp.Table(b.Arguments)); err != nil {
			return nil, err
		}
	}
	return ch.Consume(name, name, true, false, false, false, nil)
}
