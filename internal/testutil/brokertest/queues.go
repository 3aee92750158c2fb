package brokertest

import (
	"fmt"
	"maps"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxInFlight bounds the unconfirmed publishes and the unacked deliveries of a helper, and so the broker's memory.
	maxInFlight = 2000
	// maxReliableDeclareTime is just below the 250 ms after which the broker reports an unresponsive quorum queue as empty.
	maxReliableDeclareTime = 240 * time.Millisecond
	// readyCountTimeout and deliveryTimeout allow for a leader election on a loaded machine. Only a failing test reaches them.
	readyCountTimeout      = 60 * time.Second
	deliveryTimeout        = 30 * time.Second
	readyCountPollInterval = 20 * time.Millisecond
	consumerTag            = "brokertest"
)

// QueueTypes are the queue types that most tests run on.
var QueueTypes = []string{"classic", "quorum"}

// DeclareQueue declares a durable queue of queueType, with optional extra arguments.
func (v *Vhost) DeclareQueue(name, queueType string, extraArguments ...amqp.Table) {
	v.T.Helper()
	args := amqp.Table{"x-queue-type": queueType}
	for _, m := range extraArguments {
		maps.Copy(args, m)
	}
	_, err := v.Channel().QueueDeclare(name, true, false, false, false, args)
	RequireNoError(v.T, err)
}

// BindQueue declares an exchange and binds a queue to it.
func (v *Vhost) BindQueue(queue, exchange, exchangeType, key string) {
	v.T.Helper()
	RequireNoError(v.T, v.Channel().ExchangeDeclare(exchange, exchangeType, true, false, false, false, nil))
	RequireNoError(v.T, v.Channel().QueueBind(queue, key, exchange, false, nil))
}

// NewNumberedMessage returns a persistent message whose message ID is i.
func NewNumberedMessage(i int) amqp.Publishing {
	return amqp.Publishing{MessageId: strconv.Itoa(i), DeliveryMode: amqp.Persistent, ContentType: "application/json",
		Headers: amqp.Table{"tenant": fmt.Sprint("t", i%3)}, Body: fmt.Appendf(nil, `{"n":%d}`, i)}
}

// Publish sends n messages and waits for their confirms.
func (v *Vhost) Publish(exchange, key string, n int, message func(i int) amqp.Publishing) {
	v.T.Helper()
	var window []*amqp.DeferredConfirmation
	for i := range n {
		confirm, err := v.Channel().PublishWithDeferredConfirm(exchange, key, false, false, message(i))
		RequireNoError(v.T, err)
		window = append(window, confirm)
		if len(window) == maxInFlight || i == n-1 {
			for _, c := range window {
				if !c.Wait() {
					v.T.Fatal("the broker nacked a publish")
				}
			}
			window = window[:0]
		}
	}
}

// PublishNumbered publishes n numbered messages to queue through the default exchange.
func (v *Vhost) PublishNumbered(queue string, n int) {
	v.T.Helper()
	v.Publish("", queue, n, NewNumberedMessage)
}

// FetchReadyCount returns the current ready count of queue, from a passive declare.
func (v *Vhost) FetchReadyCount(queue string) int {
	v.T.Helper()
	for {
		startTime := time.Now()
		q, err := v.Channel().QueueDeclarePassive(queue, true, false, false, false, nil)
		// A quorum queue that takes 250 ms to answer is reported as empty.
		RequireNoError(v.T, err)
		if q.Messages > 0 || time.Since(startTime) < maxReliableDeclareTime {
			return q.Messages
		}
	}
}

// WaitForReadyCount waits until a queue has exactly n ready messages.
func (v *Vhost) WaitForReadyCount(queue string, n int) {
	v.T.Helper()
	if !pollCondition(readyCountPollInterval, readyCountTimeout, func() bool { return v.FetchReadyCount(queue) == n }) {
		v.T.Fatalf("%s has %d ready messages, expected %d", queue, v.FetchReadyCount(queue), n)
	}
}

// ConsumeN consumes n messages of queue and calls settle for each.
func (v *Vhost) ConsumeN(queue string, n int, settle func(amqp.Delivery) error) {
	v.T.Helper()
	ch, err := v.Conn().Channel()
	RequireNoError(v.T, err)
	defer ch.Close()
	RequireNoError(v.T, ch.Qos(min(n, maxInFlight), 0, false))
	deliveries, err := ch.Consume(queue, consumerTag, false, false, false, false, nil)
	RequireNoError(v.T, err)
	idleTimer := time.NewTimer(0)
	for i := range n {
		idleTimer.Reset(deliveryTimeout)
		select {
		case d := <-deliveries:
			RequireNoError(v.T, settle(d))
		case <-idleTimer.C:
			v.T.Fatalf("%s delivered %d messages, expected %d", queue, i, n)
		}
	}
	// A quorum queue's client batches settlements, and a channel that closes too soon drops the last batch.
	// The broker sends cancel-ok only after the queue has processed all earlier settlements.
	RequireNoError(v.T, ch.Cancel(consumerTag, false))
}

// RejectN rejects the first n messages of queue without requeue, so that the broker dead-letters them.
func (v *Vhost) RejectN(queue string, n int) {
	v.T.Helper()
	v.ConsumeN(queue, n, func(d amqp.Delivery) error { return d.Reject(false) })
}

// DrainQueue consumes and acks every message of queue, and returns the deliveries in order.
func (v *Vhost) DrainQueue(queue string) []amqp.Delivery {
	v.T.Helper()
	var deliveries []amqp.Delivery
	for n := v.FetchReadyCount(queue); n > 0; n = v.FetchReadyCount(queue) {
		v.ConsumeN(queue, n, func(d amqp.Delivery) error {
			deliveries = append(deliveries, d)
			return d.Ack(false)
		})
	}
	return deliveries
}

// CreateDeadLetters declares work and dlq of queueType, and moves n numbered messages to dlq by rejecting them.
func (v *Vhost) CreateDeadLetters(queueType string, n int) {
	v.T.Helper()
	v.DeclareQueue("dlq", queueType)
	v.BindQueue("dlq", "dlx", "fanout", "")
	v.DeclareQueue("work", queueType, amqp.Table{"x-dead-letter-exchange": "dlx"})
	v.PublishNumbered("work", n)
	v.RejectN("work", n)
	v.WaitForReadyCount("dlq", n)
}

// ParseIDs returns the message IDs of deliveries as integers.
func ParseIDs(deliveries []amqp.Delivery) []int {
	ids := make([]int, len(deliveries))
	for i, d := range deliveries {
		ids[i], _ = strconv.Atoi(d.MessageId)
	}
	return ids
}

// ListIDs returns the integers below n for which include returns true, or all of them if include is nil.
func ListIDs(n int, include func(int) bool) []int {
	ids := []int{}
	for i := range n {
		if include == nil || include(i) {
			ids = append(ids, i)
		}
	}
	return ids
}
