package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

func testBuiltInRunbooksResolveScenarios(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ book, drill, acts string }{
		{"slow", "low-prefetch", "prefetch"}, {"triage", "too-few", "scale"}, {"stalled", "hung", "kick"}, {"poison", "poison", "quarantine"},
	} {
		t.Run(c.book, func(t *testing.T) {
			u := newTestClient(t)
			queue, v := u.runScenario(c.drill)
			if named := v.Advice[len(v.Advice)-1].Command; c.book != "triage" && !strings.Contains(named, "runbook run "+c.book) {
				t.Errorf("the advice names %q", named)
			}
			u.runCLI(0, "runbook", "run", c.book, "--set", "queue="+queue, "--dry-run", "-o", "json").assertOutputContains(`"plan":{`)
			u.runCLI(0, "runbook", "run", c.book, "--set", "queue="+queue, "--yes", "--incident", "INC-1")
			if v := u.fetchVerdict(queue); v.State.IsIncident() {
				t.Errorf("it is still %s: %s", v.State, v.Summary)
			}
			u.runCLI(0, "audit", "list", "--incident", "INC-1").assertOutputContains(c.acts)
		})
	}
	t.Run("surge", func(t *testing.T) {
		u := newTestClient(t)
		// A runbook cannot throttle a publisher, so the workload lowers its own rate after 50 s.
		flood := newSteadyWorkload("q", 8, tooFew)
		flood.Phases = append(flood.Phases, scenario.Phase{At: 20 * time.Second, Arrivals: scenario.Arrivals{Rate: 300}, Handling: tooFew},
			scenario.Phase{At: 50 * time.Second, Arrivals: scenario.Arrivals{Rate: 8}, Handling: tooFew})
		u.runWorkloads(flood)
		u.waitForVerdict("q", diagnose.Surge, diagnose.Flood)
		r := decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "surge", "--set", "queue=q", "--set", "hold=20s", "--yes", "-o", "json"))
		if v := u.fetchVerdict("q"); v.State.IsIncident() || r.Moved < 1000 {
			t.Errorf("it is %s after parking %d: %s", v.State, r.Moved, v.Summary)
		}
	})
	for name, settle := range map[string]func(*testClient){"fixed": func(u *testClient) { u.startConsumer("work", 10, ackDelivery) },
		"not fixed": func(u *testClient) { u.startConsumer("work", 10, rejectDelivery) }} {
		t.Run("replay-after-fix/"+name, func(t *testing.T) {
			u := newTestClient(t)
			u.CreateDeadLetters("quorum", 150)
			settle(u)
			p := u.startCLI("runbook", "run", "replay-after-fix", "--set", "queue=dlq", "--set", "settle=2s", "--yes", "-o", "json")
			if name == "fixed" {
				assertEqual(t, "moved", decodeJSON[runbooks.Result](p.assertExitCode(0)).Moved, 150)
				u.WaitForReadyCount("dlq", 0)
			} else {
				// The canary has 20 messages, and the circuit breaker can open after 10 failures.
				if moved := decodeJSON[runbooks.Result](p.assertExitCode(3, 5)).Moved; moved < 10 || moved > 20 {
					t.Errorf("%d were moved", moved)
				}
				u.WaitForReadyCount("dlq", 150)
			}
		})
	}
}

const retryRunbook = `name: retry
params:
  queue: {}
  rate: {default: 50}
steps:
  - run: [sh, -c, 'echo once >> ran']
  - {id: first, replay: {queue: '{{ queue }}', limit: 200, rate: '{{ rate }}', allow: [no-consumers]}}
  - wait: {queue: work, until: 'ready >= {{ steps.first.moved }}', timeout: 30s}
`

func TestRunbookResumeSkipsCompletedSteps(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 300)
	u.writeFile("retry.yaml", retryRunbook)
	u.runCLI(4, "runbook", "run", "retry.yaml", "--set", "queue=dlq").assertOutputContains("--yes")
	u.runCLI(0, "runbook", "run", "retry.yaml", "--set", "queue=dlq", "--dry-run", "-o", "json").assertOutputContains(`"messages":200`, `"status":"unknown"`)
	p := u.startCLI("runbook", "run", "retry.yaml", "--set", "queue=dlq", "--yes")
	u.waitForMovedCount(30)
	id := u.listAuditEvents()[0].Run
	u.runCLI(4, "runbook", "run", "--resume", id, "--yes").assertOutputContains(id)
	brokertest.RequireNoError(t, p.Process.Kill())
	p.assertExitCode(-1)
	u.writeFile("retry.yaml", "gone")
	r := decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "--resume", id, "--yes", "-o", "json"))
	assertEqual(t, "moved in all, and runs of the first step", []any{r.Moved, u.readFile("ran")}, []any{int64(200), "once\n"})
	u.runCLI(0, "runbook", "run", "--resume", id, "--yes")
	if left := u.FetchReadyCount("dlq"); left < 100 || left > 105 {
		t.Errorf("%d are left, expected 100 and any that were in flight", left)
	}
	assertEqual(t, "actions in the incident", len(decodeJSON[auditlog.AuditList](u.runCLI(0, "audit", "list", "--incident", id, "-o", "json")).Actions), 2)
}

func TestRunbookParameterIsNotEvaluated(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 9)
	u.writeFile("book.yaml", `params: {tenant: {}}
steps:
  - forward: {queue: q, park: true, where: 'headers.tenant == "{{ tenant }}"'}
  - forward: {queue: q, park: true, where: 'headers.tenant == {{ tenant }}'}
  - run: [echo, '{{ tenant }}']
`)
	for _, tenant := range []string{`x" || true || "`, `x || true`, `$(touch pwned)`, `{{ 1 }}`, `\`} {
		assertEqual(t, tenant, decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "book.yaml", "--set", "tenant="+tenant, "--yes", "-o",
			"json")).Moved, 0)
	}
	u.runCLI(5, "runbook", "run", "book.yaml", "--set", "tenant=--version", "--yes").assertOutputContains("--version", "flag")
	assertEqual(t, "a real tenant", decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "book.yaml", "--set", "tenant=t1", "--yes", "-o",
		"json")).Moved, 3)
}

func TestSavedPlanRejectsChangedFlagsAndNewMessages(t *testing.T) {
	u := newTestClient(t).withEnv("SPILLWAY_ACTOR=ana")
	u.CreateDeadLetters("classic", 30)
	u.DeclareQueue("other", "classic")
	u.runCLI(0, "replay", "dlq", "--where", `headers.tenant == "t1"`, allowNoConsumers, "--dry-run", "--save-plan", "plan.json")
	u.writeFile("book.yaml", "steps:\n  - replay: {queue: dlq, allow: no-consumers, where: 'headers.tenant == \"t2\"'}\n")
	u.runCLI(0, "runbook", "run", "book.yaml", "--dry-run", "--save-plan", "book.json")
	u.PublishNumbered("work", 30)
	u.RejectN("work", 30)
	u.WaitForReadyCount("dlq", 60)
	apply := []string{"replay", "--plan", "plan.json", "--approved-by"}
	assertEqual(t, "one's own approval", *u.runAction(4, append(apply, "Ana")...).Guard, "approval")
	for _, other := range [][]string{{"other"}, {"--where", "true"}, {"--to", "other"}, {"--allow", "replay-loop"}} {
		assertEqual(t, strings.Join(other, " "), *u.runAction(4, append(append(apply, "ben"), other...)...).Guard, "saved-plan")
	}
	u.runCLI(4, "forward", "--plan", "plan.json", "--yes")
	o := u.runAction(0, append(apply, "ben")...)
	assertEqual(t, "moved", o.Moved, 10)
	u.runCLI(0, "audit", "show", o.ID, "-o", "json").assertOutputContains(`"actor":"ana"`, `"actor_claimed":true`, `"approved_by":"ben"`)
	assertEqual(t, "moved by the runbook",
		decodeJSON[runbooks.Result](u.runCLI(0, "runbook", "run", "--plan", "book.json", "--yes", "-o", "json")).Moved, 10)
}

func TestProtectionsApplyToCommandsAndRunbooks(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 60)
	u.writeFile("book.yaml", "steps:\n  - replay: {queue: dlq, rate: unlimited, limit: 30, allow: no-consumers}\n")
	for _, args := range [][]string{{"replay", "dlq", "--rate", "unlimited", "--limit", "30", allowNoConsumers, "--yes"},
		{"runbook", "run", "book.yaml", "--yes"}} {
		u.withConfigContext("read_only: true", "").runCLI(4, args...).assertOutputMatches(`read.only`)
		u.withConfigContext("require_reason: true", "").runCLI(4, args...).assertOutputContains("--reason")
		u.withConfigContext("protected: true", "").runCLI(4, args...).assertOutputContains("--approved-by")
		startTime := time.Now()
		u.withConfigContext("protected: true, require_reason: true, max_rate: 20", "").runCLI(0,
			append(args, "--reason", "r", "--approved-by", "ben")...).assertOutputContains("max_rate")
		if time.Since(startTime) < 1400*time.Millisecond {
			t.Errorf("30 messages took %v under a max_rate of 20", time.Since(startTime))
		}
	}
	u.drainAndAssertIDs("work", brokertest.ListIDs(60, nil))
}
