package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestRoleExcludeAndFailOnSelectExitCode(t *testing.T) {
	u := newTestClient(t)
	for _, queue := range []string{"orders", "loadtest"} {
		u.DeclareQueue(queue, "classic")
		u.PublishNumbered(queue, 5000)
	}
	u.waitForVerdict("orders", diagnose.Stalled, diagnose.NoConsumers)
	u.runCLI(3, "diagnose", "--fail-on", "no-consumers,unroutable")
	u.runCLI(0, "diagnose", "--fail-on", "hung-consumers", "-o", "json").assertOutputContains(`"findings":[`)
	u.runCLI(2, "diagnose", "--fail-on", "no-consumer").assertOutputContains("no-consumers")
	u.runCLI(2, "diagnose", "--exclude", "[")
	u.runCLI(0, "diagnose", "--exclude", "ord*", "--exclude", "loadtest")
	recorded := decodeJSON[diagnosis.RecordResult](u.runCLI(0, "record", "--exclude", "load*", "--file", "r.jsonl", "-o", "json"))
	assertEqual(t, "recorded queues", recorded.Queues, 1)

	u.writeFile("config.yaml", "queues: [{match: orders, role: ignore}]")
	u.runCLI(0, "diagnose", "orders", "--fail-on", "stalled", "-o", "prometheus").assertOutputContains("spillway_queue_ignored{")
	u.runCLI(0, "diagnose", "--from", "r.jsonl").assertOutputContains("orders")
	u.runCLI(3, "diagnose")
	u.writeFile("config.yaml", "queues: [{match: orders, role: skip}]")
	u.startCLI("diagnose").assertExitCode(1, 2).assertOutputContains("config.yaml", "dead-letter")
}

func TestHeavyHungQueuePrecedesFoldedAbandonedQueues(t *testing.T) {
	u := newTestClient(t)
	const subscriberCount = 300
	channel := u.Channel()
	for range subscriberCount {
		queue, err := channel.QueueDeclare("", true, false, false, false, nil)
		brokertest.RequireNoError(t, err)
		brokertest.RequireNoError(t, channel.QueueBind(queue.Name, "", "amq.fanout", false, nil))
	}
	u.Publish("amq.fanout", "", 200, brokertest.NewNumberedMessage)
	u.RunWorkloads(newSteadyWorkload("orders", 2, hanging))
	u.waitForVerdict("orders", diagnose.Stalled, diagnose.HungConsumers)

	verdicts := decodeJSON[diagnosis.Diagnosis](u.runCLI(3, "diagnose", "-o", "json")).Queues
	assertEqual(t, "first queue and queue count", []any{verdicts[0].Name, len(verdicts)}, []any{"orders", subscriberCount + 1})
	output := u.runCLI(3, "diagnose").assertOutputContains(verdicts[0].Advice[0].Command).stdout.String()
	t.Log(output)
	table, _, _ := strings.Cut(output, "\n\n")
	var names []string
	for row := range strings.Lines(table) {
		names = append(names, strings.Fields(row)[0])
	}
	assertEqual(t, "first column", names, []string{"QUEUE", "orders", "amq.gen-*"})
	t.Log(u.openTerminal(80, 24, "watch").waitForText("orders", "amq.gen-*", "300").screenText())
}

// assertAdviceRuns checks that the advice of verdict names prerequisite, and that none of its commands is refused or invalid.
func (u *testClient) assertAdviceRuns(verdict diagnose.Verdict, prerequisite string) {
	u.T.Helper()
	if !slices.ContainsFunc(verdict.Advice, func(step diagnose.Advice) bool { return strings.Contains(step.Why, prerequisite) }) {
		u.T.Errorf("the advice for %s lacks %q: %+v", verdict.Name, prerequisite, verdict.Advice)
	}
	for _, step := range verdict.Advice {
		switch strings.Fields(step.Command)[1] {
		case "wait": // The fault persists, so the wait times out.
			u.startProgram("bash", "-c", step.Command+" --timeout 2s").assertExitCode(0, 3)
		case "peek", "inspect", "doctor":
			u.runShell(0, step.Command)
		default:
			u.runShell(0, step.Command+" --dry-run")
		}
	}
}

// startHungConsumer declares queue with a backlog, and subscribes a consumer that never acks.
func (u *testClient) startHungConsumer(queue string, isExclusive bool) {
	u.T.Helper()
	channel := u.Channel()
	_, err := channel.QueueDeclare(queue, true, false, isExclusive, false, amqp.Table{"x-queue-type": "classic"})
	brokertest.RequireNoError(u.T, err)
	brokertest.RequireNoError(u.T, channel.Qos(10, 0, false))
	_, err = channel.Consume(queue, "", false, false, false, false, nil)
	brokertest.RequireNoError(u.T, err)
	u.Publish("", queue, 500, brokertest.NewNumberedMessage)
}

func TestLongAdviceRunsOrNamesPrerequisite(t *testing.T) {
	u := newTestClient(t)
	u.startHungConsumer("exclusive", true)
	slowWorkload := newSteadyWorkload("slow", 20, tooFew)
	slowWorkload.Preload = 1600
	u.RunWorkloads(slowWorkload, newSteadyWorkload("hung", 20, hanging))
	u.assertAdviceRuns(u.waitForVerdict("exclusive", diagnose.Stalled, diagnose.HungConsumers), "exclusive")
	u.assertAdviceRuns(u.waitForVerdict("slow", diagnose.Slow, diagnose.TooFewConsumers), "scale_command")
	u.assertAdviceRuns(u.waitForVerdict("hung", diagnose.Stalled, diagnose.HungConsumers), "")
	readOnly := u.withConfigContext("read_only: true", "")
	readOnly.assertAdviceRuns(readOnly.waitForVerdict("hung", diagnose.Stalled, diagnose.HungConsumers), "--context")
}

func TestLongAdviceRunsWithoutMetricsCollector(t *testing.T) {
	t.Parallel()
	options := localbroker.Options{Config: "management_agent.disable_metrics_collector = true", Plugins: []string{"rabbitmq_prometheus"}}
	u := newTestClientFor(brokertest.NewVhostOn(t, brokertest.StartIsolatedBroker(t, options)))
	u.RunWorkloads(newSteadyWorkload("hung", 20, hanging))
	time.Sleep(10 * time.Second) // The consumers' windows fill before the sampling starts.
	result := u.runCLI(3, "diagnose", "hung", "--prometheus", fmt.Sprint("http://127.0.0.1:", u.PrometheusPort), "-o", "json")
	u.assertAdviceRuns(*decodeJSON[diagnosis.Diagnosis](result).Queues[0], "collector")
}

func TestLongDemoStartsWithoutWrongVerdicts(t *testing.T) {
	newTestClient(t) // Skips the test if no broker is available.
	cacheDirectory, err := os.UserCacheDir()
	brokertest.RequireNoError(t, err)
	u := newOfflineClient(t).withEnv("XDG_CACHE_HOME="+cacheDirectory, "HOME="+os.Getenv("HOME"), "SPILLWAY_LAB_VERSION="+os.Getenv("SPILLWAY_LAB_VERSION"))
	term := u.openTerminal(140, 30, "demo").waitForText("TREND")
	expectedStates := map[string]string{"orders": "slow", "invoices": "stalled", "emails": "surge", "payments": "healthy", "payments.dlq": "parked"}
	rowPattern := regexp.MustCompile(`(?m)^..(orders|invoices|emails|payments\S*) {2,}(\w+) .*$`)
	rowCount := 0
	// Until a fault is measurable, its queue is healthy or unknown.
	for deadline := time.Now().Add(25 * time.Second); time.Now().Before(deadline); time.Sleep(redrawDelay) {
		for _, match := range rowPattern.FindAllStringSubmatch(term.screenText(), -1) {
			rowCount++
			isStateAllowed := slices.Contains([]string{expectedStates[match[1]], "healthy", "unknown"}, strings.ToLower(match[2]))
			if !isStateAllowed || strings.Contains(match[0], "no consumers") {
				t.Errorf("wrong verdict: %s", match[0])
			}
		}
	}
	assertEqual(t, "whether any row was read", rowCount > 0, true)
	term.waitForText("STALLED").pressKeys("q").waitForExit(0)
}
