package e2e

import (
	"testing"

	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// runUndoBatch runs undo with args and --yes, and returns the result and the "ID status" of each of its actions.
func (u *testClient) runUndoBatch(exitCode int, args ...string) (result jobs.UndoBatchResult, statuses []string) {
	u.T.Helper()
	result = decodeJSON[jobs.UndoBatchResult](u.startAction(append([]string{"undo"}, args...)...).assertExitCode(exitCode))
	for _, entry := range result.Actions {
		statuses = append(statuses, entry.ID+" "+entry.Status)
	}
	return result, statuses
}

func TestUndoIncidentSkipsWhatCannotBeUndone(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 10)
	u.DeclareQueue("other", "classic")
	parkID := u.runAction(0, "forward", "dlq", "--park", "--limit", "2", "--incident", "INC-1").ID
	replayID := u.runAction(0, "replay", "dlq", "--limit", "1", "--rate", "unlimited", "--incident", "INC-1", allowNoConsumers).ID
	forwardID := u.runAction(0, "forward", "dlq", "--to", "other", "--limit", "3", "--incident", "INC-1").ID
	u.runAction(0, "forward", "dlq", "--to", "other", "--limit", "1", "--incident", "INC-2")

	u.runCLI(1, "undo", "--incident", "INC-3", "--yes")
	u.runCLI(1, "undo", parkID, "zzzzzz", "--yes", allowNoConsumers)
	u.runCLI(2, "undo", parkID, forwardID, "--limit", "1", "--yes")
	u.withEnv("SPILLWAY_INCIDENT=INC-1").runCLI(2, "undo", "--yes")
	u.runCLI(4, "undo", "--incident", "INC-1", allowNoConsumers)
	_, statuses := u.runUndoBatch(4, "--incident", "INC-1")
	assertEqual(t, "statuses without --allow", statuses, []string{forwardID + " refused", replayID + " skipped", parkID + " refused"})
	_, statuses = u.runUndoBatch(0, "--incident", "INC-1", "--dry-run", allowNoConsumers)
	assertEqual(t, "statuses of the dry run", statuses, []string{forwardID + " dry-run", replayID + " skipped", parkID + " dry-run"})

	result, statuses := u.runUndoBatch(0, "--incident", "inc-1", allowNoConsumers)
	assertEqual(t, "statuses", statuses, []string{forwardID + " done", replayID + " skipped", parkID + " done"})
	assertEqual(t, "status, moved and reconciled", []any{result.Status, result.Moved, result.Reconciled}, []any{"done", int64(5), new(true)})
	assertEqual(t, "ready counts", []int{u.FetchReadyCount("dlq"), u.FetchReadyCount("other")}, []int{8, 1})
	_, statuses = u.runUndoBatch(4, "--incident", "INC-1", allowNoConsumers)
	assertEqual(t, "statuses of the second undo", statuses, []string{forwardID + " skipped", replayID + " skipped", parkID + " skipped"})
}

func TestUndoSeveralIDsContinuesAfterRefusal(t *testing.T) {
	u := newTestClient(t)
	var actionIDs []string
	for _, queue := range []string{"consumed", "idle"} {
		u.DeclareQueue(queue, "classic")
		u.PublishNumbered(queue, 3)
		actionIDs = append(actionIDs, u.runAction(0, "forward", queue, "--park").ID)
	}
	ackCount := u.startConsumer("consumed", 10, ackDelivery)
	_, statuses := u.runUndoBatch(5, actionIDs[0], actionIDs[1], actionIDs[0])
	assertEqual(t, "statuses", statuses, []string{actionIDs[1] + " refused", actionIDs[0] + " done"})
	brokertest.WaitUntil(t, "3 acks", func() bool { return ackCount.Load() == 3 })
}

func TestUndoSeveralIDsPromptsOnce(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 6)
	parkID := u.runAction(0, "forward", "q", "--park", "--limit", "2").ID
	archiveID := u.runAction(0, "archive", "q", "--file", "q.jsonl", "--remove").ID
	u.openTerminal(120, 40, "undo", parkID, archiveID, allowNoConsumers).waitForText("[y/N]").pressKeys("n\r").waitForExit(4)
	assertEqual(t, "ready count after a declined prompt", u.FetchReadyCount("q"), 0)
	terminal := u.openTerminal(120, 40, "undo", parkID, archiveID, allowNoConsumers)
	terminal.waitForText(parkID, archiveID, "[y/N]").pressKeys("y\r").waitForExit(0)
	u.drainAndAssertIDs("q", []int{2, 3, 4, 5, 0, 1})
}
