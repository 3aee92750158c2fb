package e2e

import (
	"errors"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestUndoOfParkUnderDelayedRetryReturnsEveryMessage(t *testing.T) {
	v := newDelayedRetryVhost(t)
	v.DeclareQueue("source", "quorum")
	v.PublishNumbered("source", 100)
	actionID := v.runAction(0, "forward", "source", "--park").ID
	holdingQueue := diagnose.HoldingPrefix + "source." + actionID
	info, err := v.Client().FetchQueueDepth(t.Context(), holdingQueue)
	brokertest.RequireNoError(t, err)
	assertEqual(t, "x-delayed-retry-min", fmt.Sprint(info.Arguments["x-delayed-retry-min"]), "0")
	v.runCLI(0, "undo", actionID, "--dry-run", allowNoConsumers)
	assertEqual(t, "moved", v.runAction(0, "undo", actionID, allowNoConsumers).Moved, 100)
	v.drainAndAssertIDs("source", brokertest.ListIDs(100, nil))
	_, err = v.Client().FetchQueueDepth(t.Context(), holdingQueue)
	assertEqual(t, "the holding queue is deleted", errors.Is(err, brokererr.ErrNotFound), true)
}

func TestUndoKeepsVersion1HoldingQueueWithDelayedMessages(t *testing.T) {
	t.Parallel()
	for _, delayedCount := range []int{40, 100} {
		t.Run(fmt.Sprint(delayedCount, " delayed"), func(t *testing.T) {
			v := newDelayedRetryVhost(t)
			v.DeclareQueue("orders", "quorum")
			declareV1Queue(copyV1Fixtures(v.testClient), v1HoldingQueue)
			v.testClient = v.newClientOnOtherHost("ben") // The fixture's audit log names another vhost.
			v.PublishNumbered(v1HoldingQueue, 100)
			v.delayMessages(v1HoldingQueue, delayedCount)
			v.runCLI(0, "undo", v1ParkID, "--dry-run", allowNoConsumers)
			assertEqual(t, "ready count after the dry run", v.FetchReadyCount(v1HoldingQueue), 100-delayedCount)
			outcome := decodeJSON[action.Outcome](v.startAction("undo", v1ParkID, allowNoConsumers).assertExitCode(5).assertOutputContains("delayed"))
			assertEqual(t, "moved, and objects left", []int{int(outcome.Moved), len(outcome.CreatedResources)}, []int{100 - delayedCount, 1})
			v.requireCounts(v1HoldingQueue, 0, delayedCount)
			v.drainAndAssertIDs("orders", brokertest.ListIDs(100, nil)[delayedCount:])
		})
	}
}

func TestDelayedMessagesCountTowardsLengthLimit(t *testing.T) {
	v := newDelayedRetryVhost(t)
	v.DeclareQueue("source", "classic")
	v.DeclareQueue("work", "quorum", amqp.Table{"x-max-length": int32(100)})
	v.PublishNumbered("source", 100)
	v.publishRange("work", 100, 80)
	v.delayMessages("work", 80)
	assertEqual(t, "moved", v.startAction("forward", "source", "--to", "work").waitForResult(5).Moved, 20)
	v.requireCounts("work", 20, 80)
	v.requireExactlyOnce(100, "source", "work")
}

func TestScanUnderDelayedRetryIsRefusedAndDelaysNothing(t *testing.T) {
	v := newDelayedRetryVhost(t)
	v.DeclareQueue("source", "quorum")
	v.PublishNumbered("source", 50)
	v.runCLI(4, "inspect", "source").assertOutputMatches(`delayed.retry`, "--park")
	v.runCLI(4, "peek", "source", "--limit", "1")
	v.runCLI(0, scanCommands["dry run"]...)
	deliveries := v.DrainQueue("source")
	assertEqual(t, "message IDs", brokertest.ParseIDs(deliveries), brokertest.ListIDs(50, nil))
	assertEqual(t, "redelivered", deliveries[0].Redelivered, false)
}

func TestDiagnoseCountsDelayedMessages(t *testing.T) {
	v := newDelayedRetryVhost(t)
	v.DeclareQueue("source", "quorum")
	v.PublishNumbered("source", 50)
	v.delayMessages("source", 50)
	assertEqual(t, "delayed", v.waitForVerdict("source", diagnose.Parked, diagnose.Scheduled).Delayed, new(int64(50)))
}
