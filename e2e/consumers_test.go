package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/management"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// runWorkloads starts workloads, and configures a scale_command for their queues.
func (u *testClient) runWorkloads(workloads ...scenario.Workload) {
	command, _ := json.Marshal(u.RunWorkloads(workloads...).ScaleCommand())
	u.writeFile("config.yaml", fmt.Sprintf("queues:\n  - {match: '*', scale_command: %s}\n", command))
}

// runScenario starts the named scenario with an early fault, and returns its queue and verdict once the fault is diagnosed.
func (u *testClient) runScenario(name string) (string, diagnose.Verdict) {
	u.T.Helper()
	for _, d := range scenario.ListScenarios() {
		if d.Name == name {
			workloads := d.BuildWorkloads(7, d.MinLeadTime())
			u.runWorkloads(workloads...)
			return workloads[0].Queue, u.waitForVerdict(workloads[0].Queue, d.State, d.Cause)
		}
	}
	u.T.Fatalf("unknown scenario %q", name)
	return "", diagnose.Verdict{}
}

func testAdviceCommandsResolveIncidents(t *testing.T) {
	t.Parallel()
	highLatency, unboundedPrefetch := scenario.Handling{Consumers: 2, Prefetch: 1, HandlerDuration: 15 * time.Millisecond, Delay: 25 * time.Millisecond}, tooFew
	unboundedPrefetch.Prefetch = 0
	for cause, c := range map[diagnose.Cause]struct {
		state    diagnose.State
		workload scenario.Workload
		commands []string
	}{
		diagnose.PrefetchTooLow:  {diagnose.Slow, newSteadyWorkload("q", 60, highLatency), []string{"prefetch"}},
		diagnose.Hoarding:        {diagnose.Slow, newSteadyWorkload("q", 20, unboundedPrefetch), []string{"prefetch", "scale"}},
		diagnose.TooFewConsumers: {diagnose.Slow, newSteadyWorkload("q", 20, tooFew), []string{"scale"}},
		diagnose.HungConsumers: {diagnose.Stalled, newSteadyWorkload("q", 20,
			scenario.Handling{Consumers: 2, Prefetch: 10, HandlerDuration: 70 * time.Millisecond, Fault: scenario.Hang}), []string{"kick"}},
	} {
		t.Run(string(cause), func(t *testing.T) {
			u := newTestClient(t)
			c.workload.Preload = int(c.workload.Phases[0].Rate * 80)
			u.runWorkloads(c.workload)
			v := u.waitForVerdict("q", c.state, cause)
			for i, command := range c.commands {
				o := decodeJSON[action.Outcome](u.runShell(0, v.Advice[i].Command+" --yes -o json"))
				assertEqual(t, "the action", o.Action, command)
				if i == len(c.commands)-1 && (o.Consumers.Helped == nil || !*o.Consumers.Helped) {
					t.Errorf("consumers.helped is not true: %s", o.Summary)
				}
			}
			u.waitForVerdict("q", diagnose.Draining, "")
			u.runCLI(0, "capacity", "drain", "q", "--within", "1m", "-o", "json").assertOutputContains(`"rate_needed"`, `"consumers_needed"`)
		})
	}
}

func (u *testClient) awaitPrefetch(queue string, expected int) {
	u.T.Helper()
	brokertest.WaitUntil(u.T, fmt.Sprint("a prefetch of ", expected), func() bool {
		q, err := u.Client().FetchQueue(u.T.Context(), queue)
		return err == nil && len(q.ConsumerDetails) == 1 && q.ConsumerDetails[0].Prefetch == expected
	})
}

func TestPrefetchLeaseAndUndo(t *testing.T) {
	u := newTestClient(t)
	u.RunWorkloads(newSteadyWorkload("q", 20, keepingUp))
	u.awaitPrefetch("q", 10)
	plan := u.runAction(0, "prefetch", "q", "0", "--dry-run").Plan
	assertEqual(t, "inverse, and presence of a warning", []any{plan.Undo, len(plan.Notes) > 0}, []any{[][]string{{"prefetch", "q", "10"}}, true})
	changed := u.runAction(0, "prefetch", "q", "40", "--observe", "0s")
	u.runAction(0, "prefetch", "q", "7", "--for", "8s", "--observe", "0s")
	u.awaitPrefetch("q", 40)
	u.runAction(0, "undo", changed.ID)
	u.awaitPrefetch("q", 10)
	u.runCLI(5, "prefetch", "q", "9000", "--yes", "--timeout", "8s").assertOutputMatches(`5,?000`)
}

func TestPrefetchCommandDriver(t *testing.T) {
	u := newTestClient(t)
	const queue = "q; touch pwned"
	u.DeclareQueue(queue, "classic")
	ch, err := u.Conn().Channel()
	brokertest.RequireNoError(t, err)
	subscribe := func(n int) {
		_ = ch.Cancel("c", false)
		brokertest.RequireNoError(t, ch.Qos(n, 0, false))
		_, err := ch.Consume(queue, "c", false, false, false, false, nil)
		brokertest.RequireNoError(t, err)
	}
	subscribe(5)
	u.awaitPrefetch(queue, 5)
	u.runRefused("driver", "prefetch", queue, "20", "--yes").assertOutputContains("prefetch_command", "spillway/prefetch")
	u.runRefused("driver", "scale", queue, "2", "--yes").assertOutputContains("scale_command")
	u.writeFile("config.yaml", "queues:\n  - {match: 'q*', prefetch_command: [./set]}\n")
	script := func(body string) { u.writeFile("set", "#!/bin/sh\n"+body+"\n") }

	script("exit 0")
	brokertest.RequireNoError(t, ch.Qos(20, 0, false)) // basic.qos does not affect the existing consumer.
	assertEqual(t, "changed", u.runAction(5, "prefetch", queue, "20", "--timeout", "6s").Consumers.Changed, 0)
	script(`echo "no such deployment at $SPILLWAY_URL" >&2; exit 3`)
	u.runCLI(5, "prefetch", queue, "20", "--yes").assertOutputContains("no such deployment", "exit status 3")
	script("sleep 600")
	u.runCLI(5, "prefetch", queue, "20", "--yes", "--timeout", "1s").assertOutputContains("1s")
	u.runCLI(0, "audit", "list").assertOutputContains("stopped")

	u.writeFile("requested", "")
	script(`echo "$SPILLWAY_QUEUE=$SPILLWAY_PREFETCH" >> ` + u.resolvePath("requested"))
	applyRequestedPrefetch := func(n, times int) {
		brokertest.WaitUntil(t, "the command", func() bool { return strings.Count(u.readFile("requested"), fmt.Sprintf("%s=%d\n", queue, n)) == times })
		subscribe(n)
	}
	p := u.startCLI("prefetch", queue, "20", "--yes", "--for", "1s", "--observe", "0s")
	applyRequestedPrefetch(20, 1)
	applyRequestedPrefetch(5, 1)
	p.assertExitCode(0).assertOutputMatches(`\b5\b`)

	p = u.startCLI("prefetch", queue, "30", "--yes", "--for", "20s", "--observe", "0s")
	applyRequestedPrefetch(30, 1)
	brokertest.WaitUntil(t, "the wait", func() bool { return strings.Contains(p.stderr.String(), "spillway undo") })
	brokertest.RequireNoError(t, p.Process.Signal(syscall.SIGKILL))
	p.assertExitCode(-1)
	brokertest.WaitUntil(t, "the overdue lease", func() bool {
		time.Sleep(time.Second)
		return strings.Contains(u.runCLI(0, "jobs", "-o", "json").stdout.String(), `"overdue":true`)
	})
}

func TestPrefetchShovelDriver(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	uri := "amqp:///" + u.Vhost.Vhost
	brokertest.RequireNoError(t, u.Client().PutShovel(t.Context(), management.Shovel{Name: "s",
		Value: management.Definition{"src-uri": uri, "src-queue": "q", "dest-uri": uri, "dest-queue": "to", "src-prefetch-count": 10}}))
	u.awaitPrefetch("q", 10)
	u.runCLI(0, "prefetch", "q", "200", "--yes", "--observe", "0s").assertOutputContains("shovel")
	u.awaitPrefetch("q", 200)
}

func testScaleGuards(t *testing.T) {
	u := newTestClient(t)
	single, failing := newSteadyWorkload("single", 30, tooFew), newSteadyWorkload("failing", 10,
		scenario.Handling{Consumers: 1, Prefetch: 5, HandlerDuration: 20 * time.Millisecond, Fault: scenario.Requeue})
	single.Args = amqp.Table{"x-single-active-consumer": true}
	u.runWorkloads(single, failing, newSteadyWorkload("q", 30, tooFew))
	u.waitForVerdict("failing", diagnose.Stalled, diagnose.Poison)
	u.waitForVerdict("q", diagnose.Slow, diagnose.TooFewConsumers)
	u.runRefused("scale-step", "scale", "q", "3", "--yes").assertOutputMatches(`"error":"[^\n]*\b2\b`)
	u.runRefused("scale-futile", "scale", "single", "2", "--yes")
	assertEqual(t, "changed consumers", u.runAction(0, "prefetch", "single", "7", "--observe", "0s").Consumers.Changed, 1)
	u.runRefused("scale-futile", "scale", "failing", "2", "--yes").assertOutputContains("poison")
	u.runRefused("driver", "kick", "failing", "--yes")
	u.writeFile("config.yaml", strings.Replace(u.readFile("config.yaml"), "{match", "{budget: 5, match", 1))
	u.runRefused("scale-futile", "scale", "q", "2", "--yes").assertOutputContains("5/s")
}

func TestKickClosesOnlyHungConnections(t *testing.T) {
	u := newTestClient(t)
	u.RunWorkloads(newSteadyWorkload("q", 20, keepingUp))
	u.DeclareQueue("other", "classic")
	u.startConsumer("q", 7, func(amqp.Delivery) error { return nil })
	u.startConsumer("other", 1, ackDelivery)
	hungConnection := u.Conn()
	brokertest.WaitUntil(t, "a plan", func() bool {
		time.Sleep(2 * time.Second)
		return u.startCLI("kick", "q", "--dry-run").assertExitCode(0, 4).ProcessState.Success()
	})
	u.withEnv("SPILLWAY_URL="+u.AddUser("monitoring", ".*", ".*", ".*")).runRefused("driver", "kick", "q", "--yes").assertOutputContains("administrator")
	kick := u.startAction("kick", "q").assertExitCode(0)
	outcome := decodeJSON[action.Outcome](kick)
	assertEqual(t, "closed connections, and helped", []any{outcome.Consumers.Changed, outcome.Consumers.Helped}, []any{1, new(true)})
	if notes := strings.Join(outcome.Plan.Notes, " "); !strings.Contains(notes, "other") || !strings.Contains(notes, "7") {
		t.Errorf("expected the plan to name queue other and the 7 unacked messages: %s", kick)
	}
	assertEqual(t, "the stuck connection is closed", hungConnection.IsClosed(), true)
}
