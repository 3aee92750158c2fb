package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

// fillSourceQueue declares the queues source and work, and publishes messageCount messages to source.
func fillSourceQueue(u *testClient, messageCount int) {
	u.DeclareQueue("source", "classic")
	u.DeclareQueue("work", "classic")
	u.PublishNumbered("source", messageCount)
}

func TestSavedPlanMovesItsCountInTotal(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 20)
	save := []string{"forward", "source", "--to", "work", "--limit", "5", "--dry-run", "--save-plan"}
	u.runCLI(0, append(save, "plan.json")...)
	u.runCLI(0, append(save, "second.json")...)
	u.writeFile("copy.json", "\ufeff"+strings.ReplaceAll(u.readFile("plan.json"), "\n", "\r\n"))
	otherHostUser := u.newClientOnOtherHost("ben")

	assertEqual(t, "moved with --limit", u.runAction(0, "forward", "--plan", "plan.json", "--limit", "2").Moved, 2)
	assertEqual(t, "planned by a dry run", *u.runAction(0, "forward", "--plan", "plan.json", "--dry-run").Plan.Messages, 3)
	assertEqual(t, "moved by a copy on another machine", otherHostUser.runAction(0, "forward", "--plan", "copy.json").Moved, 3)
	expectRefusal(u, "saved-plan", "forward", "--plan", "plan.json")
	expectRefusal(otherHostUser, "saved-plan", "forward", "--plan", "copy.json")
	assertEqual(t, "moved by a second plan with the same flags", u.runAction(0, "forward", "--plan", "second.json").Moved, 5)
	u.drainAndAssertIDs("work", brokertest.ListIDs(10, nil))
}

func TestSavedPlanUsageIsRecheckedAfterPrompt(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 20)
	u.runCLI(0, "forward", "source", "--to", "work", "--limit", "5", "--dry-run", "--save-plan", "plan.json")
	terminal := u.openTerminal(100, 30, "forward", "--plan", "plan.json").waitForText("[y/N]")
	u.runAction(0, "forward", "--plan", "plan.json", "--limit", "3")
	terminal.pressKeys("y", enter).waitForExit(0)
	u.drainAndAssertIDs("work", brokertest.ListIDs(5, nil))
}

func TestSavedPlanCountsMessagesOfKilledAction(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 100)
	u.runCLI(0, "forward", "source", "--to", "work", "--limit", "40", "--rate", "20", "--dry-run", "--save-plan", "plan.json")
	killed := u.startCLI("forward", "--plan", "plan.json", "--yes")
	u.waitForMovedCount(10)
	brokertest.RequireNoError(t, killed.Process.Kill())
	killed.assertExitCode(-1)
	ledgerCount := decodeJSON[auditlog.AuditList](u.runCLI(0, "audit", "list", "-o", "json")).Actions[0].Moved

	expectRefusal(u.newClientOnOtherHost("ben"), "saved-plan", "forward", "--plan", "plan.json")
	assertEqual(t, "moved in total", ledgerCount+u.runAction(0, "forward", "--plan", "plan.json").Moved, 40)
	expectRefusal(u, "saved-plan", "forward", "--plan", "plan.json")
	if remaining := u.FetchReadyCount("source"); remaining < 60 {
		t.Errorf("source has %d messages, expected at least 60", remaining)
	}
}

func TestSavedPlanUsageIsRecordedWithoutConfigurePermission(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 6)
	restricted := u.withEnv("SPILLWAY_URL=" + u.AddUser("monitoring", "^(source|work)$", ".*", ".*"))
	restricted.runCLI(0, "forward", "source", "--to", "work", "--limit", "2", "--allow", "no-lock,new-routing-key", "--dry-run", "--save-plan", "plan.json")
	restricted.runCLI(0, "forward", "--plan", "plan.json", "--yes").assertOutputMatches(`spillway\.plan`)
	expectRefusal(restricted, "saved-plan", "forward", "--plan", "plan.json")
	u.drainAndAssertIDs("work", brokertest.ListIDs(2, nil))
}

func TestSavedPlanForZeroMessagesMovesNone(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 0)
	u.runCLI(0, "forward", "source", "--to", "work", "--dry-run", "--save-plan", "plan.json")
	u.PublishNumbered("source", 5)
	u.startCLI("forward", "--plan", "plan.json", "--yes").assertExitCode(0, 4)
	u.drainAndAssertIDs("source", brokertest.ListIDs(5, nil))
}

func TestSavedPlanWithoutACountAppliesOnce(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 2)
	u.runCLI(0, "forward", "source", "--to", "work", "--follow", "--for", "5s", "--dry-run", "--save-plan", "follow.json")
	assertEqual(t, "moved", u.runAction(0, "forward", "--plan", "follow.json").Moved, 2)
	expectRefusal(u, "saved-plan", "forward", "--plan", "follow.json")

	u.RunWorkloads(newSteadyWorkload("q", 20, keepingUp))
	u.awaitPrefetch("q", 10)
	u.runCLI(0, "prefetch", "q", "40", "--observe", "0s", "--dry-run", "--save-plan", "prefetch.json")
	u.runAction(0, "prefetch", "--plan", "prefetch.json")
	expectRefusal(u.newClientOnOtherHost("ben"), "saved-plan", "prefetch", "--plan", "prefetch.json")
}

func TestSavedRunbookPlanAppliesOnce(t *testing.T) {
	u := newTestClient(t)
	fillSourceQueue(u, 100)
	const move = "  - forward: {queue: source, to: work, limit: 2}\n"
	const program = "  - run: [sh, -c, 'echo once >> calls']\n"
	for name, steps := range map[string]string{"moves": move + move, "programs": program + program} {
		u.writeFile(name+".yaml", "steps:\n"+steps)
		u.runCLI(0, "runbook", "run", name+".yaml", "--dry-run", "--save-plan", name+".json")
		u.runCLI(0, "runbook", "run", "--plan", name+".json", "--yes")
		u.runCLI(4, "runbook", "run", "--plan", name+".json", "--yes").assertOutputContains("saved-plan")
		u.newClientOnOtherHost("ben").runCLI(4, "runbook", "run", "--plan", name+".json", "--yes").assertOutputContains("saved-plan")
	}
	assertEqual(t, "program output", u.readFile("calls"), "once\nonce\n")
	u.drainAndAssertIDs("work", brokertest.ListIDs(4, nil))

	// A resume moves the full remainder, although the runbook and the plan's usage both count the first attempt.
	u.writeFile("slow.yaml", "steps:\n  - forward: {queue: source, to: work, limit: 30, rate: 20}\n")
	u.runCLI(0, "runbook", "run", "slow.yaml", "--dry-run", "--save-plan", "slow.json")
	stopped := decodeJSON[runbooks.Result](u.runCLI(5, "runbook", "run", "--plan", "slow.json", "--yes", "--timeout", "1s", "-o", "json"))
	u.runCLI(0, "runbook", "run", "--resume", stopped.ID, "--yes")
	assertEqual(t, "messages in work", u.FetchReadyCount("work"), 30)
}

// refusingChange is a change whose Apply moves movedCount messages and then returns a refusal.
type refusingChange struct{ movedCount int64 }

func (refusingChange) Plan(_ context.Context, job *action.Job) error {
	job.Plan.Summary, job.Plan.Undo = "test change", [][]string{{"forward"}}
	return nil
}

func (c refusingChange) Apply(_ context.Context, _ *action.Job, outcome *action.Outcome) error {
	outcome.Moved = c.movedCount
	return fmt.Errorf("message 1: %w", &action.RefusalError{Guard: action.GuardShortTTL, Text: "it would expire"})
}

func TestRefusalDuringApply(t *testing.T) {
	u := newTestClient(t)
	environment := &action.Environment{Client: u.Client(), Log: &audit.Log{Dir: u.resolvePath("state")}}
	for movedCount, expected := range [][]any{{operation.ExitRefused, audit.Refused, action.GuardShortTTL}, {operation.ExitIncomplete, audit.Stopped, ""}} {
		job, ctx := environment.NewJob(t.Context(), action.Plan{Action: "forward", Queue: "q"}, action.MessagesLock, action.Options{Yes: true})
		job.ClassifierOptions.Flags = func(string) []string { return nil }
		outcome, err := job.Execute(ctx, refusingChange{int64(movedCount)})
		job.Close()
		guard := ""
		if outcome.Guard != nil {
			guard = *outcome.Guard
		}
		assertEqual(t, "result", []any{operation.ExitCode(err), outcome.Status, guard}, expected)
		logged := decodeJSON[auditlog.AuditList](u.runCLI(0, "audit", "list", "-o", "json")).Actions[movedCount]
		assertEqual(t, "logged status and guard", []any{logged.Status, logged.Guard}, expected[1:])
	}
	u.runCLI(0, "audit", "verify")
}
