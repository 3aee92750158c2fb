package e2e

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	largeHeaderMessageCount = 7
	largeHeaderIndex        = 3
)

func isSmallHeaderIndex(index int) bool { return index != largeHeaderIndex }

func TestHeaderAboveFrameMaxSurvivesScansAndIsArchived(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 0)
	// The header fits in frame_max until the broker adds x-death.
	padding := strings.Repeat("x", 130_972)
	u.Publish("", "work", largeHeaderMessageCount, func(index int) amqp.Publishing {
		publishing := brokertest.NewNumberedMessage(index)
		if index == largeHeaderIndex {
			publishing.Headers["padding"] = padding
		}
		return publishing
	})
	u.RejectN("work", largeHeaderMessageCount)
	u.WaitForReadyCount("dlq", largeHeaderMessageCount)
	for range 4 {
		assertEqual(t, "scanned", decodeJSON[scanResult](u.runCLI(0, "inspect", "dlq", "-o", "json")).Scanned, largeHeaderMessageCount)
		u.WaitForReadyCount("dlq", largeHeaderMessageCount)
	}
	u.runAction(0, "archive", "dlq", "--remove", "--file", "dlq.jsonl")
	assertEqual(t, "archived IDs", u.readArchivedIDs("dlq.jsonl"), brokertest.ListIDs(largeHeaderMessageCount, nil))
	assertEqual(t, "the archive has the header", strings.Contains(u.readFile("dlq.jsonl"), padding), true)
	assertEqual(t, "ready count", u.FetchReadyCount("dlq"), 0)
}

func TestReplaySkipsMessageWhoseHeadersWouldExceedFrameMax(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		conn, err := u.Client().Dial(u.T.Context(), "test")
		brokertest.RequireNoError(u.T, err)
		defer conn.Close()
		u.Publish("", "source", largeHeaderMessageCount, func(index int) amqp.Publishing {
			outgoing := message.Message{Publishing: brokertest.NewNumberedMessage(index)}
			if index == largeHeaderIndex {
				// This is less than any header that a replay adds.
				const spareBytes = 10
				outgoing.Headers["padding"] = ""
				outgoing.Headers["padding"] = strings.Repeat("x", conn.MaxHeaderFrameSize()-outgoing.HeaderFrameSize()-spareBytes)
			}
			return outgoing.Publishing
		})
		replay := u.startAction("replay", "source", "--to", "work", "--rate", "unlimited", allowNoConsumers)
		assertEqual(u.T, "moved", replay.waitForResult(5).Moved, largeHeaderMessageCount-1)
		replay.assertOutputContains("frame_max", "archive --remove")
		u.drainAndAssertIDs("work", brokertest.ListIDs(largeHeaderMessageCount, isSmallHeaderIndex))
		u.runAction(0, "archive", "source", "--remove", "--file", "source.jsonl")
		assertEqual(u.T, "archived IDs", u.readArchivedIDs("source.jsonl"), []int{largeHeaderIndex})
	})
}
