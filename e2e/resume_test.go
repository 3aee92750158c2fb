package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// archiveWorkQueue fills "work", moves its messages to work.jsonl, and returns the action's id.
func (u *testClient) archiveWorkQueue(queueType string, messageCount int) string {
	u.T.Helper()
	u.DeclareQueue("work", queueType)
	u.PublishNumbered("work", messageCount)
	return u.startAction("archive", "work", "--file", "work.jsonl", "--remove").waitForResult(0).ID
}

func TestStoppedRestoreResumes(t *testing.T) {
	commands := map[string]func(archiveID string) []string{
		"restore": func(string) []string { return []string{"restore", "work.jsonl", "--to", "work", allowNoConsumers} },
		"undo":    func(archiveID string) []string { return []string{"undo", archiveID, allowNoConsumers} },
	}
	runForEachQueueTypeAndVariant(t, commands, func(u *testClient, queueType string, buildArgs func(string) []string) {
		args := buildArgs(u.archiveWorkQueue(queueType, 500))
		first := u.startAction(slices.Concat(args, []string{"--rate", "20"})...)
		u.waitForMovedCount(10)
		brokertest.RequireNoError(u.T, first.Process.Signal(syscall.SIGINT))
		movedCount := first.waitForResult(5).Moved
		assertEqual(u.T, "moved by the second run", u.startAction(args...).waitForResult(0).Moved, 500-movedCount)
		u.drainAndAssertIDs("work", brokertest.ListIDs(500, nil))
	})
}

func TestUndoResumesAfterLimit(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		archiveID := u.archiveWorkQueue(queueType, 50)
		assertEqual(u.T, "moved with --limit 10", u.startAction("undo", archiveID, "--limit", "10", allowNoConsumers).waitForResult(0).Moved, 10)
		assertEqual(u.T, "moved without --limit", u.startAction("undo", archiveID, allowNoConsumers).waitForResult(0).Moved, 40)
		u.startAction("undo", archiveID, allowNoConsumers).assertExitCode(4)
		u.drainAndAssertIDs("work", brokertest.ListIDs(50, nil))
	})
}
