package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// publishInterval gives 20 messages per second.
const publishInterval = 50 * time.Millisecond

// The subtests share a private broker, because they connect over AMQP 1.0 and need a frequent check of the consumer timeout.
func TestLongConsumerCauses(t *testing.T) {
	broker := brokertest.StartIsolatedBroker(t, localbroker.Options{Advanced: "{rabbit, [{channel_tick_interval, 1000}]}"})
	for name, test := range map[string]func(*testClient){
		"one of six hung":      func(u *testClient) { testSomeConsumersHung(u, "classic", 1) },
		"five of six hung":     func(u *testClient) { testSomeConsumersHung(u, "quorum", 5) },
		"consumer timeout":     testConsumerTimeout,
		"no active consumer":   testNoActiveConsumer,
		"channel prefetch":     testChannelPrefetch,
		"stalled stream":       testStalledStreamConsumer,
		"AMQP 1.0 consumers":   testAMQP10Consumers,
		"unroutable publishes": testUnroutablePublishes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTestClientFor(brokertest.NewVhostOn(t, broker)))
		})
	}
}

// runPeriodically calls step every interval until it fails or the test ends.
func (u *testClient) runPeriodically(interval time.Duration, step func() error) {
	go func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for u.T.Context().Err() == nil && step() == nil {
			<-ticker.C
		}
	}()
}

func (u *testClient) startSteadyPublisher(exchange, key string) {
	channel := u.openNamedChannel("publisher").Channel
	u.runPeriodically(publishInterval, func() error { return channel.Publish(exchange, key, false, false, amqp.Publishing{}) })
}

// namedChannel is the only channel of its connection.
type namedChannel struct {
	*amqp.Channel
	connection *amqp.Connection
}

func (u *testClient) openNamedChannel(connectionName string) namedChannel {
	u.T.Helper()
	connection, err := amqp.DialConfig(u.URL(), amqp.Config{Properties: amqp.Table{"connection_name": connectionName}})
	brokertest.RequireNoError(u.T, err)
	u.T.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	brokertest.RequireNoError(u.T, err)
	return namedChannel{channel, connection}
}

// subscribe calls handle for each delivery of queue until the channel closes.
func (u *testClient) subscribe(channel namedChannel, queue string, handle func(amqp.Delivery) error) {
	u.T.Helper()
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	brokertest.RequireNoError(u.T, err)
	go func() {
		for delivery := range deliveries {
			if handle(delivery) != nil {
				return
			}
		}
	}()
}

func (u *testClient) startNamedConsumer(connectionName, queue string, handle func(amqp.Delivery) error) namedChannel {
	u.T.Helper()
	channel := u.openNamedChannel(connectionName)
	brokertest.RequireNoError(u.T, channel.Qos(10, 0, false))
	u.subscribe(channel, queue, handle)
	return channel
}

func ignoreDelivery(amqp.Delivery) error { return nil }

func hasKickAdvice(verdict diagnose.Verdict) bool {
	return slices.ContainsFunc(verdict.Advice, func(advice diagnose.Advice) bool { return strings.HasPrefix(advice.Command, "spillway kick") })
}

func testSomeConsumersHung(u *testClient, queueType string, hungCount int) {
	u.DeclareQueue("orders", queueType)
	var isHung atomic.Bool
	var channels []namedChannel
	for index := range 6 {
		channels = append(channels, u.startNamedConsumer(fmt.Sprint("worker-", index), "orders", func(delivery amqp.Delivery) error {
			if index < hungCount && isHung.Load() {
				return nil
			}
			return delivery.Ack(false)
		}))
	}
	u.startSteadyPublisher("", "orders")
	time.Sleep(10 * time.Second)
	isHung.Store(true)
	var verdict diagnose.Verdict
	brokertest.WaitUntil(u.T, "evidence that names every hung connection", func() bool {
		verdict = u.waitForVerdict("orders", diagnose.Slow, diagnose.SomeConsumersHung)
		return strings.Count(strings.Join(verdict.Evidence, " "), "worker-") == hungCount
	})
	assertEqual(u.T, "kick is advised", hasKickAdvice(verdict), true)
	assertEqual(u.T, "closed connections", u.runAction(0, "kick", "orders").Consumers.Changed, hungCount)
	for index, channel := range channels {
		isNamed := strings.Contains(strings.Join(verdict.Evidence, " "), fmt.Sprint("worker-", index))
		assertEqual(u.T, fmt.Sprint("named and closed: worker-", index), []bool{isNamed, channel.connection.IsClosed()}, []bool{index < hungCount, index < hungCount})
	}
}

func testConsumerTimeout(u *testClient) {
	u.DeclareQueue("reports", "quorum", amqp.Table{"x-consumer-timeout": int32(25_000)})
	u.PublishNumbered("reports", 20)
	connection := u.openNamedChannel("worker").connection
	u.runPeriodically(publishInterval, func() error { return consumeUntilChannelCloses(connection, "reports") })
	verdict := u.waitForVerdict("reports", diagnose.Stalled, diagnose.ConsumerTimeout)
	assertEqual(u.T, "kick is advised", hasKickAdvice(verdict), false)
	u.runCLI(4, "kick", "reports", "--yes")
}

// consumeUntilChannelCloses holds two messages of queue unacked on a new channel. It returns nil if the consumer timeout closes that channel.
func consumeUntilChannelCloses(connection *amqp.Connection, queue string) error {
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	closed := channel.NotifyClose(make(chan *amqp.Error, 1))
	if err := channel.Qos(2, 0, false); err != nil {
		return err
	}
	if _, err := channel.Consume(queue, "", false, false, false, false, nil); err != nil {
		return err
	}
	if reason := <-closed; reason == nil || reason.Code != amqp.PreconditionFailed {
		return amqp.ErrClosed
	}
	return nil
}

// The broker defect that leaves every consumer waiting is in RabbitMQ 4.3. A channel-wide prefetch that a message
// of another queue has used up gives the same statistics on every version.
func testNoActiveConsumer(u *testClient) {
	u.DeclareQueue("ledger", "classic", amqp.Table{"x-single-active-consumer": true})
	u.DeclareQueue("other", "classic")
	u.PublishNumbered("other", 1)
	blocked := u.openNamedChannel("blocked")
	brokertest.RequireNoError(u.T, blocked.Qos(1, 0, true))
	u.subscribe(blocked, "other", ignoreDelivery)
	u.WaitForReadyCount("other", 0)
	u.subscribe(blocked, "ledger", ackDelivery)
	standby := u.startNamedConsumer("standby", "ledger", ackDelivery)
	u.startSteadyPublisher("", "ledger")

	assertEqual(u.T, "kick is advised", hasKickAdvice(u.waitForVerdict("ledger", diagnose.Stalled, diagnose.NoActiveConsumer)), true)
	kick := u.startAction("kick", "ledger")
	brokertest.WaitUntil(u.T, "both connections to close", func() bool { return blocked.connection.IsClosed() && standby.connection.IsClosed() })
	u.startNamedConsumer("restarted", "ledger", ackDelivery)
	effect := decodeJSON[action.Outcome](kick.assertExitCode(0)).Consumers
	assertEqual(u.T, "closed connections, and helped", []any{effect.Changed, effect.Helped}, []any{2, new(true)})
}

func testChannelPrefetch(u *testClient) {
	u.DeclareQueue("tasks", "classic")
	channel := u.openNamedChannel("worker")
	brokertest.RequireNoError(u.T, channel.Qos(1, 0, true))
	u.subscribe(channel, "tasks", func(delivery amqp.Delivery) error {
		time.Sleep(4 * publishInterval)
		return delivery.Ack(false)
	})
	u.startSteadyPublisher("", "tasks")
	u.waitForVerdict("tasks", diagnose.Slow, diagnose.PrefetchTooLow)
}

func testStalledStreamConsumer(u *testClient) {
	for queue, handle := range map[string]func(amqp.Delivery) error{"stalled": ignoreDelivery, "current": ackDelivery} {
		u.DeclareQueue(queue, "stream")
		u.startNamedConsumer("reader-"+queue, queue, handle)
		u.startSteadyPublisher("", queue)
	}
	verdict := u.waitForVerdict("stalled", diagnose.Slow, diagnose.StreamLag)
	assertEqual(u.T, "the summary names the connection", strings.Contains(verdict.Summary, "reader-stalled"), true)
	assertEqual(u.T, "state of the stream whose consumer is current", u.fetchVerdict("current").State, diagnose.Parked)
}

// startAMQP10Consumer accepts one message of queue every interval.
func (u *testClient) startAMQP10Consumer(queue string, interval time.Duration) {
	u.T.Helper()
	receiver, err := u.openAMQP10Session().NewReceiver(u.T.Context(), "/queues/"+queue, &amqp10.ReceiverOptions{Credit: 10})
	brokertest.RequireNoError(u.T, err)
	u.runPeriodically(interval, func() error {
		message, err := receiver.Receive(u.T.Context(), nil)
		if err != nil {
			return err
		}
		time.Sleep(interval)
		return receiver.AcceptMessage(u.T.Context(), message)
	})
}

func testAMQP10Consumers(u *testClient) {
	if u.isRabbitMQ3() {
		u.T.Skip("native AMQP 1.0 requires RabbitMQ 4")
	}
	for _, queue := range []string{"steady", "native", "backlog", "hung"} {
		u.DeclareQueue(queue, "quorum")
	}
	u.PublishNumbered("backlog", 5000)
	u.startAMQP10Consumer("steady", publishInterval/2)
	u.startAMQP10Consumer("native", publishInterval/2)
	u.startAMQP10Consumer("backlog", publishInterval)
	_, err := u.openAMQP10Session().NewReceiver(u.T.Context(), "/queues/hung", &amqp10.ReceiverOptions{Credit: 10})
	brokertest.RequireNoError(u.T, err)
	u.startSteadyPublisher("", "steady")
	u.startSteadyPublisher("", "hung")
	sender, err := u.openAMQP10Session().NewSender(u.T.Context(), "/queues/native", nil)
	brokertest.RequireNoError(u.T, err)
	u.runPeriodically(publishInterval, func() error { return sender.Send(u.T.Context(), amqp10.NewMessage([]byte("{}")), nil) })

	assertEqual(u.T, "kick is advised", hasKickAdvice(u.waitForVerdict("hung", diagnose.Stalled, diagnose.HungConsumers)), false)
	u.waitForVerdict("backlog", diagnose.Draining, "")
	for range 5 {
		states := []diagnose.State{u.fetchVerdict("steady").State, u.fetchVerdict("native").State, u.fetchVerdict("backlog").State}
		assertEqual(u.T, "states", states, []diagnose.State{diagnose.Healthy, diagnose.Healthy, diagnose.Draining})
		time.Sleep(verdictPollInterval)
	}
}
