package e2e

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestMoveToIdleQueueIsReconciled(t *testing.T) {
	runForEachQueueTypeAndVariant(t, moveCommands, func(u *testClient, queueType string, args []string) {
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.publishRange("work", 0, 20)
		u.Publish("", "source", 100, func(index int) amqp.Publishing { return buildDeadLetter(20 + index) })
		result := u.startAction(args...).waitForResult(0)
		assertEqual(u.T, "reconciled", string(result.Reconciled), "true")
		u.drainAndAssertIDs("work", brokertest.ListIDs(120, nil))
	})
}

func TestPurgeOfDestinationFailsReconciliation(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", "classic")
		u.DeclareQueue("work", queueType)
		u.PublishNumbered("source", 500)
		forward := u.startAction("forward", "source", "--to", "work", "--rate", "50")
		u.waitForMovedCount(50)
		purgedCount, err := u.Channel().QueuePurge("work", false)
		brokertest.RequireNoError(u.T, err)
		result := forward.waitForResult(5)
		assertEqual(u.T, "reconciled", string(result.Reconciled), "false")
		if result.Moved == 500 {
			u.T.Errorf("the move continued to the end after %d messages were purged: %s", purgedCount, forward)
		}
		u.newRecorder().requireIDs(brokertest.ListIDs(500, nil)[purgedCount:], "source", "work")
	})
}

func TestRemovedBindingSendsNothingToAlternateExchange(t *testing.T) {
	// Each function takes the messages out of "work", and returns the command that moves them back and its source queue.
	commands := map[string]func(u *testClient) ([]string, string){
		"replay": func(u *testClient) ([]string, string) {
			u.RejectN("work", 300)
			u.WaitForReadyCount("dlq", 300)
			return []string{"replay", "dlq"}, "dlq"
		},
		"undo": func(u *testClient) ([]string, string) {
			actionID := u.startAction("forward", "work", "--park").waitForResult(0).ID
			return []string{"undo", actionID}, "spillway.park.work." + actionID
		},
	}
	runForEachQueueTypeAndVariant(t, commands, func(u *testClient, queueType string, prepareMove func(*testClient) ([]string, string)) {
		u.CreateDeadLetters(queueType, 0)
		u.declareEventsExchange()
		brokertest.RequireNoError(u.T, u.Channel().QueueBind("work", "work", "events", false, nil))
		u.Publish("events", "work", 300, brokertest.NewNumberedMessage)
		args, source := prepareMove(u)
		move := u.startAction(append(args, "--rate", "150", allowNoConsumers)...)
		u.waitForMovedCount(10)
		brokertest.RequireNoError(u.T, u.Channel().QueueUnbind("work", "work", "events", nil))
		move.assertExitCode(0, 5)
		assertEqual(u.T, "message count of the alternate exchange's queue", u.FetchReadyCount("unrouted"), 0)
		if move.exitCode() == 0 {
			u.requireExactlyOnce(300, "work")
			return
		}
		u.requireExactlyOnce(300, "work", source)
	})
}
