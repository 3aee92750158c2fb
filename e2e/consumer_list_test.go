package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// waitForConsumerList polls the consumers command until isExpected accepts the first consumer of queue.
func (u *testClient) waitForConsumerList(queue string, isExpected func(diagnose.ConsumerStatus) bool) (list diagnosis.ConsumerList) {
	u.T.Helper()
	for deadline := time.Now().Add(verdictTimeout); time.Now().Before(deadline); time.Sleep(verdictPollInterval) {
		list = decodeJSON[diagnosis.ConsumerList](u.runCLI(0, "consumers", queue, "-o", "json"))
		if len(list.Consumers) > 0 && isExpected(list.Consumers[0]) {
			return list
		}
	}
	u.T.Fatalf("timed out waiting for the consumers of queue %q: %s", queue, u.runCLI(0, "consumers", queue))
	return list
}

func TestLongConsumersListsHungFirstAndKickClosesThem(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	working := u.startNamedConsumer("replica", "orders", ackDelivery)
	hungReplica := u.startNamedConsumer("replica", "orders", ignoreDelivery)
	hungWorker := u.startNamedConsumer("worker, $(eu) 'a'", "orders", ignoreDelivery)
	u.startSteadyPublisher("", "orders")
	u.waitForVerdict("orders", diagnose.Slow, diagnose.SomeConsumersHung)
	var list diagnosis.ConsumerList
	brokertest.WaitUntil(t, "two hung consumers", func() bool {
		list = u.waitForConsumerList("orders", diagnose.ConsumerStatus.IsKnownHung)
		return list.Consumers[1].IsKnownHung()
	})
	worst, best := list.Consumers[0], list.Consumers[2]
	assertEqual(t, "prefetch, unacked, ack_rate and idle_seconds of a hung consumer",
		[]any{worst.Prefetch, worst.Unacked, worst.AckRate, *worst.IdleSeconds >= diagnose.MinNoAckSeconds}, []any{new(10), new(int64(10)), new(0.0), true})
	assertEqual(t, "name, hung, ack_rate and idle_seconds of the working consumer",
		[]any{best.Name, best.IsHung, *best.AckRate > 0, best.IdleSeconds}, []any{new("replica"), new(false), true, new(0.0)})
	table := u.runCLI(0, "consumers", "orders").stdout.String()
	assertEqual(t, "the table ends in the kick command", strings.HasSuffix(table, *list.KickCommand+"\n"), true)

	restricted := u.withEnv("SPILLWAY_URL=" + u.AddUser("management", ".*", ".*", ".*"))
	for _, consumer := range decodeJSON[diagnosis.ConsumerList](restricted.runCLI(0, "consumers", "orders", "-o", "json")).Consumers {
		assertEqual(t, "a consumer as seen without the monitoring tag", consumer, diagnose.ConsumerStatus{Connection: consumer.Connection, Prefetch: new(10)})
	}

	u.runRefused("not-stuck", "kick", "orders", "--connection", "replica", "--yes")
	u.runShell(0, *list.KickCommand+" --yes")
	assertEqual(t, "closed connections",
		[]bool{working.connection.IsClosed(), hungReplica.connection.IsClosed(), hungWorker.connection.IsClosed()}, []bool{false, true, true})
}

func TestKickClosesNamedConnections(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	u.DeclareQueue("other", "classic")
	first, second := u.startNamedConsumer("a,b", "orders", ackDelivery), u.startNamedConsumer("a,b", "orders", ackDelivery)
	unselected, unrelated := u.startNamedConsumer("worker-c", "orders", ackDelivery), u.startNamedConsumer("worker-d", "other", ackDelivery)
	brokertest.WaitUntil(t, "a plan that lists three connections", func() bool {
		time.Sleep(time.Second)
		plan := u.startCLI("kick", "orders", "--connection", "a,b", "--connection", "worker-c", "--dry-run").assertExitCode(0, 4)
		return plan.ProcessState.Success() && strings.Contains(plan.String(), "a,b (")
	})
	u.runCLI(1, "consumers", "missing")
	u.runCLI(2, "kick", "orders", "--connection", "")
	u.runRefused("driver", "kick", "orders", "--connection", "a,b", "--connection", "worker-d", "--yes").assertOutputContains("worker-c")
	assertEqual(t, "closed connection count", u.runAction(0, "kick", "orders", "--connection", "a,b").Consumers.Changed, 2)
	assertEqual(t, "closed connections",
		[]bool{first.connection.IsClosed(), second.connection.IsClosed(), unselected.connection.IsClosed(), unrelated.connection.IsClosed()},
		[]bool{true, true, false, false})
}

func TestConsumersReportsTotalsOfSharedChannel(t *testing.T) {
	u := newTestClient(t)
	channel := u.openNamedChannel("worker")
	for queue, messageCount := range map[string]int{"orders": 3, "other": 4} {
		u.DeclareQueue(queue, "classic")
		u.PublishNumbered(queue, messageCount)
		u.subscribe(channel, queue, ignoreDelivery)
	}
	list := u.waitForConsumerList("orders", func(consumer diagnose.ConsumerStatus) bool {
		return consumer.SharedChannel != nil && *consumer.SharedChannel.Unacked == 7 && consumer.Unacked != nil && *consumer.Unacked > 0
	})
	assertEqual(t, "unacked messages of the queue", *list.Consumers[0].Unacked, 3)
	assertEqual(t, "consumers of the channel", list.Consumers[0].SharedChannel.ConsumerCount, 2)
}
