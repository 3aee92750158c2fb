package e2e

import (
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// A filtered move of this size acks in transactions.
func TestLargeFilteredForwardSurvivesDisconnect(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		const messageCount = 6000
		u.DeclareQueue("source", queueType)
		u.DeclareQueue("work", queueType)
		u.PublishNumbered("source", messageCount)
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 1500})
		forward := proxied.startAction("forward", "source", "--to", "work", "--where", `headers.tenant == "t1"`)
		if !proxy.waitWithFault(forward, proxy.closeConnections) {
			u.T.Fatalf("the move ended before the disconnect: %s", forward)
		}
		u.runAction(0, "forward", "source", "--to", "work", "--where", `headers.tenant == "t1"`)
		isSelected := func(id int) bool { return id%3 == 1 }
		u.newRecorder().requireIDs(brokertest.ListIDs(messageCount, isSelected), "work")
		u.newRecorder().requireIDs(brokertest.ListIDs(messageCount, func(id int) bool { return !isSelected(id) }), "source")
	})
}
