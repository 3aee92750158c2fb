package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

// poisonQueueArguments are the kinds of queue on which a poison message loops.
var poisonQueueArguments = map[string]amqp.Table{
	"classic":        {"x-queue-type": "classic"},
	"quorum":         {"x-queue-type": "quorum", "x-delivery-limit": int64(-1)},
	"quorum-limited": {"x-queue-type": "quorum", "x-delivery-limit": int64(10_000_000)},
}

// poisonWorkload is the queue "work", with numbered good messages and with poison messages.
type poisonWorkload struct {
	*testClient
	stopPublisher func()

	mu               sync.Mutex
	publishedCount   int
	ackedIDs         []int
	maxDeliveryCount int64
}

func newPoisonWorkload(u *testClient, queueKind string) *poisonWorkload {
	arguments := maps.Clone(poisonQueueArguments[queueKind])
	if queueKind == "quorum" && !u.isBrokerAtLeast4(0) {
		delete(arguments, "x-delivery-limit") // 3.x has no default limit, and no value for "unlimited".
	}
	u.DeclareQueue("work", "", arguments)
	return &poisonWorkload{testClient: u, stopPublisher: func() {}}
}

func isPoison(d amqp.Delivery) bool { return strings.HasPrefix(d.MessageId, "poison") }

func (w *poisonWorkload) publishPoison(count int) {
	w.Publish("", "work", count, func(i int) amqp.Publishing {
		return amqp.Publishing{MessageId: fmt.Sprint("poison-", i), DeliveryMode: amqp.Persistent, Body: []byte(`{"n":"invalid"}`)}
	})
}

func (w *poisonWorkload) publishGood(count int) {
	w.Publish("", "work", count, func(i int) amqp.Publishing { return brokertest.NewNumberedMessage(w.publishedCount + i) })
	w.publishedCount += count
}

// startPublisher publishes 100 good messages a second.
func (w *poisonWorkload) startPublisher() {
	channel, err := w.Conn().Channel()
	brokertest.RequireNoError(w.T, err)
	w.stopPublisher = wait.RunPeriodically(w.T.Context(), 10*time.Millisecond, func(context.Context) {
		if channel.Publish("", "work", false, false, brokertest.NewNumberedMessage(w.publishedCount)) == nil {
			w.publishedCount++
		}
	})
}

func (w *poisonWorkload) ackGood(d amqp.Delivery) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	id, err := strconv.Atoi(d.MessageId)
	if err != nil {
		return err
	}
	deliveryCount, _ := d.Headers["x-delivery-count"].(int64)
	w.ackedIDs, w.maxDeliveryCount = append(w.ackedIDs, id), max(w.maxDeliveryCount, deliveryCount)
	return d.Ack(false)
}

// startRequeueingConsumers starts consumers that requeue a poison message after delay.
func (w *poisonWorkload) startRequeueingConsumers(count, prefetch int, delay time.Duration) {
	for range count {
		w.startConsumer("work", prefetch, func(d amqp.Delivery) error {
			if !isPoison(d) {
				return w.ackGood(d)
			}
			time.Sleep(delay)
			return d.Nack(false, true)
		})
	}
}

// startCrashingConsumer starts a consumer that closes its channel on a poison message, and subscribes again after restartDelay.
func (w *poisonWorkload) startCrashingConsumer(prefetch int, restartDelay time.Duration) {
	conn := w.Conn()
	consumeUntilPoison := func() error {
		channel, err := conn.Channel()
		if err != nil {
			return err
		}
		defer channel.Close()
		if err := channel.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := channel.ConsumeWithContext(w.T.Context(), "work", "", false, false, false, false, nil)
		for err == nil {
			d, isOpen := <-deliveries
			if !isOpen || isPoison(d) {
				break
			}
			err = w.ackGood(d)
		}
		return err
	}
	go func() {
		for wait.Sleep(w.T.Context(), restartDelay) == nil {
			debuglog.IgnoreError("consume", consumeUntilPoison())
		}
	}()
}

// startBatchConsumer starts a consumer that requeues a whole batch if it has a poison message.
func (w *poisonWorkload) startBatchConsumer(size int) {
	var mu sync.Mutex
	var batch []amqp.Delivery
	w.startConsumer("work", size, func(d amqp.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		batch = append(batch, d)
		return nil
	})
	wait.RunPeriodically(w.T.Context(), 60*time.Millisecond, func(context.Context) {
		mu.Lock()
		defer mu.Unlock()
		if slices.ContainsFunc(batch, isPoison) {
			debuglog.IgnoreError("requeue a batch", batch[len(batch)-1].Nack(true, true))
			batch = nil
		}
		for _, d := range batch {
			debuglog.IgnoreError("ack", w.ackGood(d))
		}
		batch = nil
	})
}

// assertOnlyPoisonTaken checks that the holding queue has exactly the poison messages, and that each good one was acked once.
func (w *poisonWorkload) assertOnlyPoisonTaken(outcome action.Outcome, poisonCount int) {
	w.T.Helper()
	w.stopPublisher()
	assertEqual(w.T, "moved", outcome.Moved, int64(poisonCount))
	assertEqual(w.T, "reconciled", outcome.Reconciled, new(true))
	for _, resource := range outcome.CreatedResources {
		taken := w.DrainQueue(resource.Name)
		assertEqual(w.T, "held messages", len(taken), poisonCount)
		assertEqual(w.T, "good messages that were taken", len(slices.DeleteFunc(taken, isPoison)), 0)
	}
	assertEqual(w.T, "holding queues", len(outcome.CreatedResources), min(poisonCount, 1))
	var ackedIDs []int
	brokertest.WaitUntil(w.T, "the acks of the good messages", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		ackedIDs = slices.Sorted(slices.Values(w.ackedIDs))
		return len(ackedIDs) >= w.publishedCount
	})
	assertEqual(w.T, "acked IDs", ackedIDs, brokertest.ListIDs(w.publishedCount, nil))
}
