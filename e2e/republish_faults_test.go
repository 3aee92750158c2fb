package e2e

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const republishFaultMessageCount = 300

// requireNoLossAfterRepublish checks that each message is in "source" or in a rescue file, with no unreported duplicate.
func (u *testClient) requireNoLossAfterRepublish(republish *process) {
	u.T.Helper()
	if republish.exitCode() != 5 {
		u.T.Fatalf("exit code %d, expected 5: %s", republish.exitCode(), republish)
	}
	expectedIDs := subtractIDs(brokertest.ListIDs(republishFaultMessageCount, nil), u.readRescuedIDs())
	duplicateCount := u.newRecorder().requireIDs(expectedIDs, "source")
	if duplicateCount > decodeJSON[actionResult](republish).PossibleDuplicates {
		u.T.Errorf("%d duplicates exceed the reported bound: %s", duplicateCount, republish)
	}
}

func TestDisconnectDuringRepublishLosesNothing(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.DeclareQueue("source", queueType)
		u.PublishNumbered("source", republishFaultMessageCount)
		proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: republishFaultMessageCount / 2})
		republish := proxied.startAction("republish", "source")
		if !proxy.waitWithFault(republish, proxy.closeConnections) {
			u.T.Fatalf("the command did not reach the breakpoint: %s", republish)
		}
		u.requireNoLossAfterRepublish(republish)
	})
}

func TestHeavyInterruptOfRepublishUnderAlarmLosesNothing(t *testing.T) {
	t.Parallel()
	broker := brokertest.StartIsolatedBroker(t, localbroker.Options{})
	u := newTestClientFor(brokertest.NewVhostOn(t, broker))
	u.DeclareQueue("source", "quorum")
	u.PublishNumbered("source", republishFaultMessageCount)
	proxied, proxy := u.startBreakpointProxy(breakpoint{bodyNumber: 20})
	republish := proxied.startAction("republish", "source", "--rate", "100")
	hasReachedBreakpoint := proxy.waitWithFault(republish, func() {
		brokertest.RequireNoError(t, broker.RunCtl(t.Context(), "set_vm_memory_high_watermark", "0.0001"))
		brokertest.WaitUntil(t, "the memory alarm", func() bool {
			alarms, _ := u.Client().ListAlarms(t.Context())
			return len(alarms) > 0
		})
		// On a busy machine the proxy can delay the connection past its heartbeat timeout, which also ends the command.
		if err := republish.Process.Signal(syscall.SIGINT); !errors.Is(err, os.ErrProcessDone) {
			brokertest.RequireNoError(t, err)
		}
	})
	if !hasReachedBreakpoint {
		t.Fatalf("the command did not reach the breakpoint: %s", republish)
	}
	brokertest.RequireNoError(t, broker.RunCtl(t.Context(), "set_vm_memory_high_watermark", "0.6"))
	u.requireNoLossAfterRepublish(republish)
}
