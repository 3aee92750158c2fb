package e2e

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const atLimitMessageCount = 30

// fillAtDeliveryLimit declares "source" with messages that one more requeue would delete.
func (u *testClient) fillAtDeliveryLimit() {
	u.T.Helper()
	u.DeclareQueue("source", "quorum", buildDeliveryLimit(2))
	u.PublishNumbered("source", atLimitMessageCount)
	u.incrementDeliveryCounts("source", atLimitMessageCount, 2)
}

func TestScanMovesMessageAtDeliveryLimitToTailAndStops(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.fillAtDeliveryLimit()
		u.runCLI(4, args...).assertOutputContains("spillway republish")
		u.drainAndAssertIDs("source", append(brokertest.ListIDs(atLimitMessageCount, nil)[1:], 0))
	})
}

func TestDisconnectDuringScanAtDeliveryLimitLosesNothing(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.fillAtDeliveryLimit()
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 1})
		scan := proxied.startCLI(args...)
		if !proxy.waitWithFault(scan, proxy.closeConnections) {
			u.T.Fatalf("the scan did not publish the message that is at its delivery limit: %s", scan)
		}
		u.requireNoLossAfterScan(scan, atLimitMessageCount)
	})
}

// A disconnect deletes a message that is in flight at its delivery limit, so a scan must not fetch a second one.
func TestScanFetchesNoSecondMessageAtDeliveryLimit(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.fillAtDeliveryLimit()
		// Bodies 1 and 2 are the delivery and the publish of the first message.
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 3, countDeliveries: true})
		scan := proxied.startCLI(args...)
		proxy.waitWithFault(scan, proxy.closeConnections)
		u.requireNoLossAfterScan(scan, atLimitMessageCount)
		assertEqual(u.T, "exit code", scan.exitCode(), 4)
	})
}

func TestDisconnectDuringAutomaticRepublishReportsDuplicates(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.DeclareQueue("source", "quorum", buildDeliveryLimit(8))
		u.PublishNumbered("source", 300)
		u.incrementDeliveryCounts("source", 300, 3)
		// The scan that takes the head to half of its limit republishes, so one of these two reaches the breakpoint.
		for range 2 {
			proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 150})
			scan := proxied.startCLI(args...)
			if proxy.waitWithFault(scan, proxy.closeConnections) {
				u.requireNoLossAfterScan(scan, 300)
				return
			}
		}
		u.T.Fatal("two scans at half of the delivery limit did not republish the queue")
	})
}

// requireNoLossAfterScan checks that each message is in "source" or in a rescue file, and that scan reported any duplicates.
func (u *testClient) requireNoLossAfterScan(scan *process, messageCount int) {
	u.T.Helper()
	expectedIDs := subtractIDs(brokertest.ListIDs(messageCount, nil), u.readRescuedIDs())
	if len(expectedIDs) < messageCount {
		scan.assertOutputContains("spillway restore")
	}
	duplicateCount := u.newRecorder().requireIDs(expectedIDs, "source")
	if duplicateCount > 0 && !duplicateWarning.MatchString(scan.combinedOutput()) {
		u.T.Errorf("%d duplicates were not reported: %s", duplicateCount, scan)
	}
}

func TestKillDuringScanAtDeliveryLimitRisksOneMessage(t *testing.T) {
	runForEach(t, scanCommands, func(u *testClient, args []string) {
		u.fillAtDeliveryLimit()
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 1})
		scan := proxied.startCLI(args...)
		killed := proxy.waitWithFault(scan, func() {
			brokertest.RequireNoError(u.T, scan.Process.Kill())
			proxy.closeConnections()
		})
		if !killed {
			u.T.Fatalf("the scan did not publish the message that is at its delivery limit: %s", scan)
		}
		u.newRecorder().requireIDs(brokertest.ListIDs(atLimitMessageCount, nil)[1:], "source")
	})
}

// Each kill requeues what the move had prefetched. That must not take a large batch to its limit.
func TestRepeatedlyKilledForwardStaysWithinDeliveryLimit(t *testing.T) {
	u := newTestClient(t)
	const messageCount, deliveryLimit, killCount = 1500, 10, 3
	u.DeclareQueue("source", "quorum", amqp.Table{"x-delivery-limit": int32(deliveryLimit)})
	u.DeclareQueue("work", "classic")
	u.PublishNumbered("source", messageCount)
	u.incrementDeliveryCounts("source", messageCount, deliveryLimit-killCount)
	for range killCount {
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 300})
		forward := proxied.startAction("forward", "source", "--to", "work")
		proxy.waitWithFault(forward, func() { brokertest.RequireNoError(t, forward.Process.Kill()) })
		proxy.closeConnections()
		brokertest.WaitUntil(t, "the requeue", func() bool { return u.FetchReadyCount("source")+u.FetchReadyCount("work") >= messageCount })
	}
	// A run that acks nothing spends a delivery of the head, so the first batch can still reach the limit.
	const maxAtLimitCount = 100
	atLimitCount := 0
	for _, delivery := range u.DrainQueue("source") {
		if count, _ := delivery.Headers["x-delivery-count"].(int64); count >= deliveryLimit {
			atLimitCount++
		}
	}
	if atLimitCount > maxAtLimitCount {
		t.Errorf("%d messages are at the delivery limit, expected at most %d", atLimitCount, maxAtLimitCount)
	}
}
