package e2e

import (
	"slices"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// moveCommands maps each move to arguments that take the dead letters in "source" to "work".
var moveCommands = map[string][]string{
	"forward": {"forward", "source", "--to", "work"},
	"replay":  {"replay", "source", "--rate", "unlimited", allowNoConsumers},
}

func TestMoveObeysLengthLimitDespiteSkippedPolicy(t *testing.T) {
	runForEachQueueTypeAndVariant(t, moveCommands, func(u *testClient, queueType string, args []string) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("work", queueType)
		u.Publish("", "source", 300, buildDeadLetter)
		u.setPolicy("policies", "work", 0, map[string]any{"max-length": 100})
		u.setPolicy("policies", "work", 5, u.buildUnsupportedPolicy(queueType))
		u.startAction(args...).assertExitCode(4, 5)
		u.requireExactlyOnce(300, "source", "work")
	})
}

func TestForwardStopsAtLengthLimitSetDuringMove(t *testing.T) {
	resources := map[string]string{"policy": "policies", "operator policy": "operator-policies"}
	runForEachQueueTypeAndVariant(t, resources, func(u *testClient, queueType, resource string) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("work", queueType)
		u.PublishNumbered("source", 400)
		forward := u.startAction("forward", "source", "--to", "work", "--rate", "50", "--timeout", "15s")
		u.waitForMovedCount(1)
		// At 50 messages a second, the move has 5 s to read the new policy.
		u.setPolicy(resource, "work", 0, map[string]any{"max-length": 250})
		result := forward.waitForResult(5)
		u.drainAndAssertIDs("work", brokertest.ListIDs(result.Moved, nil))
		u.drainAndAssertIDs("source", brokertest.ListIDs(400, nil)[result.Moved:])
	})
}

func TestConcurrentForwardsDoNotOverflowDestination(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("first", "classic")
		u.DeclareQueue("second", "classic")
		u.DeclareQueue("work", queueType, amqp.Table{"x-max-length": int32(400)})
		u.publishRange("first", 0, 300)
		u.publishRange("second", 300, 300)
		first := u.startAction("forward", "first", "--to", "work", "--rate", "150")
		second := u.newClientOnOtherHost("ben").startAction("forward", "second", "--to", "work", "--rate", "150")
		movedCount := first.waitForResult(0, 4, 5).Moved + second.waitForResult(0, 4, 5).Moved
		u.requireExactlyOnce(600, "first", "second", "work")
		if movedCount < 300 {
			u.T.Errorf("moved = %d in total, expected at least the 300 messages of one source", movedCount)
		}
	})
}

func TestLengthLimitedDestinationIsLockedDuringMove(t *testing.T) {
	commands := map[string][]string{
		"inspect": {"inspect", "work"},
		"forward": {"forward", "second", "--to", "work", "--yes", "--timeout", "5s"},
	}
	runForEachQueueTypeAndVariant(t, commands, func(u *testClient, queueType string, args []string) {
		u.DeclareQueue("first", "classic")
		u.DeclareQueue("second", "classic")
		u.DeclareQueue("work", queueType, amqp.Table{"x-max-length": int32(100)})
		u.publishRange("first", 0, 2000)
		u.publishRange("second", 2000, 10)
		consumer := u.newRecorder()
		consumer.startConsumer("work", 1, 50*time.Millisecond)
		forward := u.startAction("forward", "first", "--to", "work")
		u.waitForMovedCount(40)
		u.newClientOnOtherHost("ben").runCLI(4, args...)
		brokertest.RequireNoError(u.T, forward.Process.Signal(syscall.SIGINT))
		forward.assertExitCode(5)
		assertEqual(u.T, "duplicate count", consumer.requireIDs(brokertest.ListIDs(2010, nil), "first", "second"), 0)
	})
}

func TestUnackedMessagesCountTowardsLengthLimit(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("work", queueType, amqp.Table{"x-max-length": int32(100)})
		u.publishRange("work", 0, 80)
		u.publishRange("source", 80, 60)
		consumerChannel := u.holdUnacked("work", 80)
		brokertest.WaitUntil(u.T, "80 unacked messages in the statistics", func() bool {
			return slices.ContainsFunc(u.listQueues(), func(queue queueStatistics) bool { return queue.Unacked == 80 })
		})
		u.startAction("forward", "source", "--to", "work", "--timeout", "3s").assertExitCode(4, 5)
		brokertest.RequireNoError(u.T, consumerChannel.Close())
		u.waitForMovedCount(80)
		u.requireExactlyOnce(140, "source", "work")
	})
}
