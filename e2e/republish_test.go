package e2e

import (
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestRepublishKeepsOrderAndResetsDeliveryCounts(t *testing.T) {
	requeueCounts := map[string]int{"below delivery limit": 2, "at delivery limit": 4}
	runForEach(t, requeueCounts, func(u *testClient, requeueCount int) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(4))
		u.BindQueue("source", "orders", "topic", "#")
		u.Publish("orders", "order.paid", 100, brokertest.NewNumberedMessage)
		u.incrementDeliveryCounts("source", 100, requeueCount)
		assertEqual(u.T, "moved", u.startAction("republish", "source").waitForResult(0).Moved, 100)
		deliveries := u.DrainQueue("source")
		assertEqual(u.T, "message ids", brokertest.ParseIDs(deliveries), brokertest.ListIDs(100, nil))
		for _, delivery := range deliveries {
			assertEqual(u.T, "x-delivery-count of message "+delivery.MessageId, getDeliveryCount(delivery), 0)
			assertEqual(u.T, "routing key of message "+delivery.MessageId, delivery.RoutingKey, "order.paid")
		}
	})
}

func TestRepublishObeysContextProtections(t *testing.T) {
	type protection struct{ setting, guard string }
	protections := map[string]protection{
		"read_only":      {"read_only: true", "read-only"},
		"protected":      {"protected: true", "approval"},
		"require_reason": {"require_reason: true", "reason"},
	}
	runForEach(t, protections, func(u *testClient, expected protection) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(20))
		u.PublishNumbered("source", 10)
		u.incrementDeliveryCounts("source", 10, 1)
		result := u.withConfigContext(expected.setting, "").startAction("republish", "source").waitForResult(4)
		assertEqual(u.T, "guard", result.Guard, expected.guard)
		deliveries := u.DrainQueue("source")
		assertEqual(u.T, "message ids", brokertest.ParseIDs(deliveries), brokertest.ListIDs(10, nil))
		assertEqual(u.T, "x-delivery-count", getDeliveryCount(deliveries[0]), 1)
	})
}

func TestApprovedRepublishObeysMaxRateAndEnablesScans(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("source", "quorum", buildDeliveryLimit(4))
	u.PublishNumbered("source", 60)
	protected := u.withConfigContext("protected: true, max_rate: 20", "")
	protected.scanUntilRefused(4, "inspect", "source")
	startTime := time.Now()
	protected.startAction("republish", "source", "--approved-by", "ben").assertExitCode(0)
	elapsed := time.Since(startTime)
	if elapsed < 2*time.Second {
		t.Errorf("60 messages were republished in %v with max_rate 20, expected at least 2s", elapsed)
	}
	protected.runCLI(0, "inspect", "source")
	u.WaitForReadyCount("source", 60)
	u.drainAndAssertIDs("source", brokertest.ListIDs(60, nil))
}
