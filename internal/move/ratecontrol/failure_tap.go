package ratecontrol

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/message"
)

// maxFingerprintCount bounds the memory of a failureCounter to a few megabytes.
const maxFingerprintCount = 200_000

// failureCounter counts the distinct messages of one action among a tap's deliveries. It is safe for concurrent use.
type failureCounter struct {
	actionID string
	seed     maphash.Seed

	mu           sync.Mutex
	fingerprints map[uint64]struct{}
	// firstDeathCount also counts messages that share a fingerprint.
	firstDeathCount int64
	// foreignCount is the number of dead letters that the action did not send.
	foreignCount int64
}

func newFailureCounter(actionID string) *failureCounter {
	return &failureCounter{actionID: actionID, seed: maphash.MakeSeed(), fingerprints: map[uint64]struct{}{}}
}

func (c *failureCounter) addDelivery(delivery amqp.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	deaths, _ := delivery.Headers["x-death"].([]any)
	actionID, _ := delivery.Headers[message.ActionHeader].(string)
	if actionID != c.actionID {
		// Without x-death it may be a consumer's copy of a replayed message, which is left to the estimator.
		if len(deaths) > 0 {
			c.foreignCount++
		}
		return
	}
	if isFirstDeath(deaths) {
		c.firstDeathCount++
	}
	// A retry may change the body, so the message ID takes precedence.
	identity := delivery.Body
	if delivery.MessageId != "" {
		identity = []byte(delivery.MessageId)
	}
	if len(c.fingerprints) < maxFingerprintCount {
		c.fingerprints[maphash.Bytes(c.seed, identity)] = struct{}{}
	}
}

// isFirstDeath reports whether x-death, which a replay clears, holds one failure and no expiry in a retry queue.
func isFirstDeath(deaths []any) bool {
	if len(deaths) != 1 {
		return false
	}
	death, _ := deaths[0].(amqp.Table)
	return death["count"] == int64(1) && death["reason"] != "expired"
}

func (c *failureCounter) readCounts() (failedCount, foreignCount int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(int64(len(c.fingerprints)), c.firstDeathCount), c.foreignCount
}

// failureTap is an exclusive queue with copies of the failure queues' bindings. Since it copies only
// existing bindings, it never makes an unroutable message routable.
type failureTap struct {
	client  *broker.Client
	counter *failureCounter
	conn    *amqpconn.Conn
}

func (t *failureTap) isOpen() bool { return t.conn != nil && !t.conn.IsClosed() }

func (t *failureTap) queueName() string { return endpoint.ResourceName("tap", t.counter.actionID) }

func (t *failureTap) open(ctx context.Context) error {
	conn, err := t.client.Dial(ctx, "tap")
	if err != nil {
		return err
	}
	var deliveries <-chan amqp.Delivery
	channel, err := conn.Channel()
	if err == nil {
		deliveries, err = amqpconn.ConsumeBoundQueue(channel, t.queueName(), nil)
	}
	if err != nil {
		conn.Close()
		return err
	}
	t.conn = conn
	go func() {
		for delivery := range deliveries {
			t.counter.addDelivery(delivery)
		}
	}()
	return nil
}

// addBindings opens the tap if necessary. Failures behind a binding that the broker refuses are estimated.
func (t *failureTap) addBindings(ctx context.Context, bindings []management.Binding) {
	if len(bindings) > 0 && !t.isOpen() {
		if err := t.open(ctx); err != nil {
			slog.Debug("cannot open the failure tap", "error", err)
			return
		}
	}
	for _, binding := range bindings {
		err := t.conn.WithUtilityChannel(func(channel *amqp.Channel) error {
			return channel.QueueBind(t.queueName(), binding.Key, binding.Source, false, amqp.Table(binding.Arguments))
		})
		if err != nil {
			slog.Debug("cannot bind the failure tap", "exchange", binding.Source, "error", err)
		}
	}
}

func (t *failureTap) removeBindings(bindings []management.Binding) {
	if !t.isOpen() {
		return
	}
	for _, binding := range bindings {
		err := t.conn.WithUtilityChannel(func(channel *amqp.Channel) error {
			return channel.QueueUnbind(t.queueName(), binding.Key, binding.Source, amqp.Table(binding.Arguments))
		})
		if err != nil {
			slog.Debug("cannot unbind the failure tap", "exchange", binding.Source, "error", err)
		}
	}
}
