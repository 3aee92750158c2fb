package e2e

import (
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func buildDeliveryLimit(limit int32) amqp.Table { return amqp.Table{"x-delivery-limit": limit} }

// buildPrioritizedMessage gives every third message a high priority.
func buildPrioritizedMessage(id int) amqp.Publishing {
	message := brokertest.NewNumberedMessage(id)
	message.Priority = 1
	if id%3 == 0 {
		message.Priority = 9
	}
	return message
}

// scanUntilRefused repeats a scan until it exits 4 and names republish, and returns the number of scans that succeeded.
func (u *testClient) scanUntilRefused(deliveryLimit int, args ...string) int {
	u.T.Helper()
	for scanCount := range deliveryLimit + 1 {
		scan := u.startCLI(args...).assertExitCode(0, 4)
		if scan.exitCode() == 4 {
			scan.assertOutputContains("spillway republish")
			return scanCount
		}
	}
	u.T.Fatalf("%d scans succeeded with a delivery limit of %d, expected a refusal", deliveryLimit+1, deliveryLimit)
	return 0
}

// requireNotRepublished fails the test unless head was requeued by each of scanCount scans. Republishing resets that count.
func requireNotRepublished(t testing.TB, head amqp.Delivery, scanCount int) {
	t.Helper()
	if scanCount == 0 || getDeliveryCount(head) < scanCount {
		t.Fatalf("x-delivery-count = %d after %d scans, expected at least one scan and one delivery for each", getDeliveryCount(head), scanCount)
	}
}

func TestInspectReportsScannedAndComplete(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", queueType)
		u.PublishNumbered("source", 100)
		partial := decodeJSON[scanResult](u.runCLI(0, "inspect", "source", "--limit", "10", "-o", "json"))
		assertEqual(u.T, "result with --limit 10", partial, scanResult{Scanned: 10, Complete: new(false)})
		full := decodeJSON[scanResult](u.runCLI(0, "inspect", "source", "-o", "json"))
		assertEqual(u.T, "result without --limit", full, scanResult{Scanned: 100, Complete: new(true)})
	})
}

func TestScanObeysDeliveryLimitDespiteSkippedPolicy(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.DeclareQueue("source", "quorum")
		u.setPolicy("policies", "source", 0, map[string]any{"delivery-limit": 3})
		u.setPolicy("policies", "source", 1, u.buildUnsupportedPolicy("quorum"))
		u.PublishNumbered("source", 50)
		for range 5 {
			u.runCLI(0, args...)
		}
		consumer := u.newRecorder()
		consumer.requireIDs(brokertest.ListIDs(50, nil), "source")
		assertEqual(u.T, "message ids", consumer.listIDs(), brokertest.ListIDs(50, nil))
	})
}

func TestScanInProtectedContextPublishesNothing(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(3))
		u.PublishNumbered("source", 50)
		scanCount := u.withConfigContext("protected: true, max_rate: 100", "").scanUntilRefused(3, args...)
		u.WaitForReadyCount("source", 50)
		deliveries := u.DrainQueue("source")
		assertEqual(u.T, "message ids", brokertest.ParseIDs(deliveries), brokertest.ListIDs(50, nil))
		requireNotRepublished(u.T, deliveries[0], scanCount)
	})
}

func TestRepeatedScanRefusalKeepsDeliveryCount(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("source", "quorum", buildDeliveryLimit(6))
	u.PublishNumbered("source", 50)
	protected := u.withConfigContext("protected: true", "")
	scanCount := protected.scanUntilRefused(6, "inspect", "source")
	for _, args := range scanCommands {
		protected.runCLI(4, args...).assertOutputContains("spillway republish")
	}
	u.WaitForReadyCount("source", 50)
	deliveries := u.DrainQueue("source")
	assertEqual(t, "message ids", brokertest.ParseIDs(deliveries), brokertest.ListIDs(50, nil))
	// The first refusal may need one delivery to read the count.
	if getDeliveryCount(deliveries[0]) > scanCount+1 {
		t.Errorf("x-delivery-count = %d after %d scans and 4 refusals, expected at most %d", getDeliveryCount(deliveries[0]), scanCount, scanCount+1)
	}
}

func TestScanDoesNotRepublishQueueThatWouldChange(t *testing.T) {
	const messageCount, deliveryLimit = 15, 4
	// Each function fills "source", and returns the ids of its ready messages in delivery order.
	queues := map[string]func(u *testClient) []int{
		"consumer": func(u *testClient) []int {
			u.PublishNumbered("source", messageCount)
			u.holdUnacked("source", 1)
			return brokertest.ListIDs(messageCount, nil)[1:]
		},
		"queue TTL": func(u *testClient) []int {
			u.setPolicy("policies", "source", 0, map[string]any{"message-ttl": 600000})
			u.PublishNumbered("source", messageCount)
			return brokertest.ListIDs(messageCount, nil)
		},
		"message TTL": func(u *testClient) []int {
			u.Publish("", "source", messageCount, buildExpiringMessage)
			return brokertest.ListIDs(messageCount, nil)
		},
		"over length limit": func(u *testClient) []int {
			u.PublishNumbered("source", messageCount)
			u.setPolicy("policies", "source", 0, map[string]any{"max-length": 5, "overflow": "reject-publish"})
			return brokertest.ListIDs(messageCount, nil)
		},
		"priorities": func(u *testClient) []int {
			u.skipWithoutQuorumPriorities()
			u.Publish("", "source", messageCount, buildPrioritizedMessage)
			u.DeclareQueue("control", "quorum")
			u.Publish("", "control", messageCount, buildPrioritizedMessage)
			return brokertest.ParseIDs(u.DrainQueue("control"))
		},
	}
	runForEach(t, queues, func(u *testClient, fillSource func(*testClient) []int) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(deliveryLimit))
		expectedIDs := fillSource(u)
		scanCount := u.scanUntilRefused(deliveryLimit, "inspect", "source")
		u.WaitForReadyCount("source", len(expectedIDs))
		deliveries := u.DrainQueue("source")
		assertEqual(u.T, "message ids", brokertest.ParseIDs(deliveries), expectedIDs)
		requireNotRepublished(u.T, deliveries[0], scanCount)
		assertEqual(u.T, "rescued message count", len(u.readRescuedIDs()), 0)
	})
}

func TestArchiveCopyIsCompleteOrFails(t *testing.T) {
	const messageCount = 3000
	builders := map[string]func(int) amqp.Publishing{"no priorities": brokertest.NewNumberedMessage, "priorities": buildPrioritizedMessage}
	runForEach(t, builders, func(u *testClient, buildMessage func(int) amqp.Publishing) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(4))
		u.Publish("", "source", messageCount, buildMessage)
		u.incrementDeliveryCounts("source", 10, 2)
		archive := u.startAction("archive", "source", "--file", "copy.jsonl").assertExitCode(0, 4, 5)
		if archive.exitCode() == 0 {
			archivedIDs := u.readArchivedIDs("copy.jsonl")
			assertEqual(u.T, "count of messages missing from the archive", len(subtractIDs(brokertest.ListIDs(messageCount, nil), archivedIDs)), 0)
			assertEqual(u.T, "archived message count", len(archivedIDs), messageCount)
		}
		u.requireExactlyOnce(messageCount, "source")
	})
}

func (u *testClient) skipWithoutQuorumPriorities() {
	if u.isRabbitMQ3() {
		u.T.Skip("quorum queues have priorities from RabbitMQ 4.0")
	}
}

func TestDefaultScanDoesNotDelayUrgentMessage(t *testing.T) {
	const messageCount, maxScanned = 500, 30
	runForEachQueueType(t, func(u *testClient, queueType string) {
		if queueType == "quorum" {
			u.skipWithoutQuorumPriorities()
			u.DeclareQueue("source", queueType)
		} else {
			u.DeclareQueue("source", queueType, amqp.Table{"x-max-priority": int32(9)})
		}
		publishWithPriority := func(firstID, count int, priority uint8) {
			u.Publish("", "source", count, func(index int) amqp.Publishing {
				message := brokertest.NewNumberedMessage(firstID + index)
				message.Priority = priority
				return message
			})
		}
		publishWithPriority(0, messageCount, 1)
		inspect := u.runCLI(0, "inspect", "source", "-o", "json")
		u.WaitForReadyCount("source", messageCount)
		publishWithPriority(messageCount, 1, 9)
		ids := brokertest.ParseIDs(u.DrainQueue("source"))
		assertEqual(u.T, "message ids", slices.Sorted(slices.Values(ids)), brokertest.ListIDs(messageCount+1, nil))
		urgentIndex := slices.Index(ids, messageCount)
		if urgentIndex > maxScanned {
			u.T.Fatalf("the priority 9 message was delivered at index %d, expected at most %d", urgentIndex, maxScanned)
		}
		if queueType == "classic" {
			return
		}
		scan := decodeJSON[scanResult](inspect)
		assertEqual(u.T, "complete", scan.Complete, new(false))
		if scan.Scanned == 0 || scan.Scanned > maxScanned {
			u.T.Errorf("scanned = %d, expected 1 to %d", scan.Scanned, maxScanned)
		}
		publishWithPriority(0, messageCount, 1)
		u.runCLI(0, "inspect", "source").assertOutputContains("priorit")
	})
}

func TestRepeatedSmallReplaysDoNotExhaustDeliveryLimit(t *testing.T) {
	u := newTestClient(t)
	const messageCount, deliveryLimit, replayCount = 200, 6, 8
	u.DeclareQueue("dlq", "quorum", amqp.Table{"x-delivery-limit": int32(deliveryLimit)})
	u.DeclareQueue("work", "classic")
	u.Publish("", "dlq", messageCount, newDeadLetterBuilder(10))
	u.runCLI(0, "inspect", "dlq") // Each later scan reads the whole queue, to preserve its order.
	for range replayCount {
		u.runAction(0, "replay", "dlq", "--limit", "2", "--rate", "unlimited", allowNoConsumers)
	}
	remaining := u.DrainQueue("dlq")
	assertEqual(t, "remaining messages", brokertest.ParseIDs(remaining), brokertest.ListIDs(messageCount, nil)[2*replayCount:])
	if count, _ := remaining[0].Headers["x-delivery-count"].(int64); count >= deliveryLimit {
		t.Errorf("x-delivery-count is %d, expected less than %d", count, deliveryLimit)
	}
}
