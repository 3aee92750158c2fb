package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// The subtests share one private broker and run in sequence, because an alarm or a restart affects every vhost.
func TestHeavyOnMemoryLimitedBroker(t *testing.T) {
	t.Parallel()
	broker := brokertest.StartIsolatedBroker(t, localbroker.Options{Config: "vm_memory_high_watermark.absolute = 512MB"})
	t.Run("reading a large queue raises no alarm", func(t *testing.T) {
		testLargeQueueRaisesNoAlarm(newTestClientFor(brokertest.NewVhostOn(t, broker)))
	})
	t.Run("transient messages from a quorum queue survive a crash", func(t *testing.T) {
		u := newTestClientFor(brokertest.NewVhostOn(t, broker))
		u.DeclareQueue("source", "quorum")
		u.DeclareQueue("work", "classic")
		u.Publish("", "source", 600, buildTransientMessage)
		forward := u.startAction("forward", "source", "--to", "work", "--rate", "200")
		u.waitForMovedCount(200)
		brokertest.RequireNoError(t, broker.Restart(t.Context()))
		forward.assertExitCode(0, 5)
		newTestClientFor(u.Reconnect()).newRecorder().requireIDs(brokertest.ListIDs(600, nil), "source", "work")
	})
}

func testLargeQueueRaisesNoAlarm(u *testClient) {
	// Unacked, these messages cost the broker more than its watermark.
	const messageCount = 70000
	isSelected := func(id int) bool { return id%100 == 0 }
	padding := strings.Repeat("x", 1024)
	// Without lazy mode, RabbitMQ 3.10 keeps ready messages in memory.
	u.DeclareQueue("source", "classic", amqp.Table{"x-queue-mode": "lazy"})
	u.DeclareQueue("work", "classic")
	u.Publish("", "source", messageCount, func(id int) amqp.Publishing {
		message := buildDeadLetter(id)
		message.Body = fmt.Appendf(nil, `{"n":%d,"padding":%q}`, id, padding)
		return message
	})
	u.requireNoMemoryAlarm("publishing")

	inspect := u.runCLI(0, "inspect", "source", "-o", "json")
	u.requireNoMemoryAlarm("inspect")
	scan := decodeJSON[scanResult](inspect)
	if scan.Scanned == 0 {
		u.T.Fatalf("scanned = 0, expected a positive count: %s", inspect)
	}
	assertEqual(u.T, "complete", scan.Complete, new(scan.Scanned == messageCount))

	u.runCLI(0, "replay", "source", "--dry-run", allowNoConsumers)
	u.requireNoMemoryAlarm("replay --dry-run")

	forward := u.startAction("forward", "source", "--to", "work", "--where", "body.n % 100 == 0")
	result := forward.waitForResult(0, 5)
	u.requireNoMemoryAlarm("forward --where")
	selectedIDs := brokertest.ListIDs(messageCount, isSelected)
	if result.Moved == 0 || forward.exitCode() == 0 && result.Moved != len(selectedIDs) {
		u.T.Fatalf("moved = %d of %d selected messages with exit code %d: %s", result.Moved, len(selectedIDs), forward.exitCode(), forward)
	}
	movedIDs := selectedIDs[:result.Moved]
	u.drainAndAssertIDs("work", movedIDs)
	u.WaitForReadyCount("source", messageCount-result.Moved)
	u.drainAndAssertIDs("source", subtractIDs(brokertest.ListIDs(messageCount, nil), movedIDs))
}

// requireNoMemoryAlarm reads the broker's log, which also shows an alarm that has already cleared.
func (u *testClient) requireNoMemoryAlarm(operation string) {
	u.T.Helper()
	log, err := os.ReadFile(filepath.Join(u.Dir, "node1", "console.log"))
	brokertest.RequireNoError(u.T, err)
	if strings.Contains(string(log), "memory resource limit alarm set") {
		u.T.Fatalf("%s raised a memory alarm", operation)
	}
}

func buildTransientMessage(id int) amqp.Publishing {
	message := buildDeadLetter(id)
	message.DeliveryMode = amqp.Transient
	return message
}

func TestTransientMessagesFromQuorumQueueBecomePersistent(t *testing.T) {
	runForEach(t, moveCommands, func(u *testClient, args []string) {
		u.DeclareQueue("source", "quorum")
		u.DeclareQueue("work", "classic")
		u.Publish("", "source", 10, buildTransientMessage)
		u.startAction(args...).assertExitCode(0)
		deliveries := u.DrainQueue("work")
		assertEqual(u.T, "message ids", brokertest.ParseIDs(deliveries), brokertest.ListIDs(10, nil))
		for _, delivery := range deliveries {
			assertEqual(u.T, "delivery mode of message "+delivery.MessageId, delivery.DeliveryMode, amqp.Persistent)
		}
	})
}
