package amqpconn

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
)

// IsChannelCrash reports whether err indicates that a channel's process crashed in the broker, which closes the connection.
// On a consuming channel, the usual cause is a message that the broker cannot convert to AMQP 0-9-1, such as an
// AMQP 1.0 message with a UUID application property on RabbitMQ 4.2. The broker sends no frame of that message.
// The caller must not reconnect: the crash recurs, and each attempt increments the delivery count of every prefetched message.
func IsChannelCrash(err error) bool { return brokererr.ReplyCode(err) == amqp.InternalError }
