package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/lock"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/tcpproxy"
	"github.com/spillway-mq/spillway/internal/text"
)

func TestSignalsStopReplayWithoutDuplicates(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 20000)
		u.waitForStatistics("dlq")
		moved := 0
		for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			p := u.startCLI("replay", "dlq", "--rate", "2000", "--yes", allowNoConsumers, "-o", "json")
			u.waitForMovedCount(moved + 200)
			brokertest.RequireNoError(u.T, p.Process.Signal(signal))
			o := decodeJSON[action.Outcome](p.assertExitCode(5))
			moved += int(o.Moved)
			assertEqual(u.T, "duplicates and remaining", []int64{o.Duplicates, *o.Remaining}, []int64{0, int64(20000 - moved)})
		}
		u.drainAndAssertIDs("work", brokertest.ListIDs(moved, nil))
		u.drainAndAssertIDs("dlq", brokertest.ListIDs(20000, nil)[moved:])
	})
}

// connectThroughProxy returns a user who reaches port through a new proxy with a one-way delay.
// variable is the NAME=URL environment entry that contains port.
func (u *testClient) connectThroughProxy(port int, variable string, delay time.Duration) (*testClient, *tcpproxy.Proxy) {
	u.T.Helper()
	proxy, err := tcpproxy.NewProxy(port, delay)
	brokertest.RequireNoError(u.T, err)
	u.T.Cleanup(proxy.Close)
	return u.withEnv(strings.Replace(variable, fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.1:", proxy.Port), 1)), proxy
}

func TestInterruptWithHighLatencyPreservesOrder(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 3000)
	u.runCLI(0, "inspect", "dlq") // Every message is now redelivered, so a requeue keeps the order only after a full scan.
	proxied, _ := u.connectThroughProxy(u.AMQPPort, "SPILLWAY_URL="+u.URL(), 170*time.Millisecond)
	p := proxied.startCLI("replay", "dlq", "--rate", "10", "--yes", allowNoConsumers, "-o", "json")
	u.waitForMovedCount(5)
	brokertest.RequireNoError(t, p.Process.Signal(syscall.SIGINT))
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(3000, nil)[decodeJSON[action.Outcome](p.assertExitCode(5)).Moved:])
}

func TestHeavyKilledReplayLosesNoMessage(t *testing.T) {
	const kills, total = 25, 45000
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, total)
		killed := 0
		for ; killed < kills && u.FetchReadyCount("dlq") > 5000; killed++ {
			before := u.FetchReadyCount("work")
			p := u.startCLI("replay", "dlq", "--rate", "5000", "--yes", allowNoConsumers)
			u.waitForMovedCount(before + 100 + killed*13)
			brokertest.RequireNoError(u.T, p.Process.Kill())
			p.assertExitCode(-1)
		}
		u.runAction(0, "replay", "dlq", "--rate", "unlimited", allowNoConsumers)
		u.WaitForReadyCount("dlq", 0)
		if duplicates := u.drainAndCountDuplicates(total, "work"); duplicates > 500*killed {
			u.T.Errorf("%d kills made %d duplicates", killed, duplicates)
		}
		u.runCLI(0, "audit", "verify")
		u.runCLI(0, "audit", "list").assertOutputContains("interrupted")
	})
}

func TestReplayWaitsForUnackedMessagesOfKilledRun(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("quorum", 1000)
	// This is the state just after a kill: the lock is released, and the consumer is still subscribed.
	ch := u.Channel()
	brokertest.RequireNoError(t, ch.Qos(300, 0, false))
	_, err := ch.Consume("dlq", endpoint.Prefix+"move.1", false, false, false, false, nil)
	brokertest.RequireNoError(t, err)
	u.WaitForReadyCount("dlq", 700)
	p := u.startCLI("replay", "dlq", "--rate", "unlimited", "--yes", allowNoConsumers, "-o", "json")
	time.Sleep(time.Second)
	brokertest.RequireNoError(t, ch.Close())
	assertEqual(t, "moved", decodeJSON[action.Outcome](p.assertExitCode(0)).Moved, 1000)
	assertEqual(t, "duplicates", u.drainAndCountDuplicates(1000, "work"), 0)
}

// assertReplayRecovers waits for a replay that reconnected, and compares its reported counts with the contents of the queues.
func (u *testClient) assertReplayRecovers(p *process, total int) {
	u.T.Helper()
	o := decodeJSON[action.Outcome](p.assertExitCode(0).assertOutputMatches("reconnect"))
	if o.Moved+o.Duplicates < int64(total) {
		u.T.Fatalf("exit code 0 with messages remaining: %s", p)
	}
	u.WaitForReadyCount("dlq", 0)
	brokertest.WaitUntil(u.T, "the ready count of work", func() bool { return u.FetchReadyCount("work") >= total })
	if duplicates := u.drainAndCountDuplicates(total, "work"); int64(duplicates) > o.Duplicates {
		u.T.Errorf("there are %d duplicates, and at most %d were reported", duplicates, o.Duplicates)
	}
}

func TestReplayReconnectsAfterConnectionLoss(t *testing.T) {
	runForEachQueueType(t, func(u *testClient, queueType string) {
		u.CreateDeadLetters(queueType, 8000)
		proxied, proxy := u.connectThroughProxy(u.AMQPPort, "SPILLWAY_URL="+u.URL(), 2*time.Millisecond)
		p := proxied.startCLI("replay", "dlq", "--rate", "1500", "--yes", allowNoConsumers, "-o", "json")
		for _, at := range []int{500, 3000} {
			u.waitForMovedCount(at)
			proxy.DropConnections()
		}
		u.assertReplayRecovers(p, 8000)
	})
}

// The subtests share an isolated broker and run in sequence, because a restart affects every vhost.
func TestHeavyBrokerRestartFaults(t *testing.T) {
	t.Parallel()
	b := brokertest.StartIsolatedBroker(t, localbroker.Options{})
	for _, queueType := range brokertest.QueueTypes {
		t.Run("killed and restarted/"+queueType, func(t *testing.T) {
			u := newTestClientFor(brokertest.NewVhostOn(t, b))
			u.CreateDeadLetters(queueType, 4000)
			// A classic queue persists dead letters with a delay, so they are republished: only a confirm proves that they are on disk.
			deadLetters := u.DrainQueue("dlq")
			u.Publish("", "dlq", len(deadLetters), func(i int) amqp.Publishing {
				p := brokertest.NewNumberedMessage(i)
				p.Headers = deadLetters[i].Headers
				return p
			})
			p := u.startCLI("replay", "dlq", "--rate", "1000", "--yes", allowNoConsumers, "-o", "json")
			u.waitForMovedCount(500)
			brokertest.RequireNoError(t, b.Restart(t.Context()))
			u.assertReplayRecovers(p, 4000)
		})
	}
	t.Run("a restart drops transient messages", func(t *testing.T) {
		u := newTestClientFor(brokertest.NewVhostOn(t, b))
		u.DeclareQueue("q", "classic")
		u.DeclareQueue("work", "classic")
		u.Publish("", "q", 4000, func(int) amqp.Publishing { return amqp.Publishing{} })
		p := u.startCLI("forward", "q", "--to", "work", "--rate", "100", "--yes", "-o", "json")
		u.waitForMovedCount(20)
		brokertest.RequireNoError(t, b.Restart(t.Context()))
		o := decodeJSON[action.Outcome](p.assertExitCode(5))
		if !strings.Contains(*o.Error, text.FormatCount(4000-o.Moved)) {
			t.Errorf("expected the error to count %d missing messages: %s", 4000-o.Moved, p)
		}
	})
}

// The subtests share an isolated broker and run in sequence, because an alarm or a suspended WAL affects every vhost.
func TestHeavyBrokerResourceFaults(t *testing.T) {
	t.Parallel()
	b := brokertest.StartIsolatedBroker(t, localbroker.Options{})
	setAlarm := func(u *testClient, watermark string) {
		brokertest.RequireNoError(u.T, b.RunCtl(u.T.Context(), "set_vm_memory_high_watermark", watermark))
	}
	t.Run("SIGINT while the WAL is suspended", func(t *testing.T) {
		u := newTestClientFor(brokertest.NewVhostOn(t, b))
		u.DeclareQueue("q", "quorum")
		u.DeclareQueue("work", "classic")
		u.PublishNumbered("q", 3000)
		u.runCLI(0, "inspect", "q")
		p := u.startCLI("forward", "q", "--to", "work", "--rate", "20", "--yes", "-o", "json")
		u.waitForMovedCount(20)
		brokertest.RequireNoError(t, b.RunCtl(t.Context(), "eval", "spawn(fun() -> sys:suspend(ra_log_wal), timer:sleep(3000), sys:resume(ra_log_wal) end)."))
		time.Sleep(200 * time.Millisecond)
		brokertest.RequireNoError(t, p.Process.Signal(syscall.SIGINT))
		u.drainAndAssertIDs("q", brokertest.ListIDs(3000, nil)[decodeJSON[action.Outcome](p.assertExitCode(5)).Moved:])
	})
	t.Run("alarm", func(t *testing.T) {
		u := newTestClientFor(brokertest.NewVhostOn(t, b))
		u.CreateDeadLetters("quorum", 3000)
		u.RunWorkloads(scenario.Workload{Queue: "busy",
			Phases: []scenario.Phase{{Arrivals: scenario.Arrivals{Rate: 20}, Handling: scenario.Handling{Consumers: 1, Prefetch: 5}}}})
		brokertest.WaitUntil(t, "completions", func() bool { v := u.fetchVerdict("busy"); return v.OutRate != nil && *v.OutRate > 0 })
		for _, stop := range []func(*process){
			func(p *process) { brokertest.RequireNoError(t, p.Process.Signal(syscall.SIGINT)) },
			func(*process) {
				u.waitForVerdict("busy", diagnose.Stalled, diagnose.Broker)
				u.runCLI(0, "jobs", "stop", decodeJSON[struct{ Jobs []lock.Holder }](u.runCLI(0, "jobs", "-o", "json")).Jobs[0].ID)
			},
		} {
			before := u.FetchReadyCount("work")
			p := u.startCLI("replay", "dlq", "--rate", "50", "--yes", allowNoConsumers)
			u.waitForMovedCount(before + 5)
			offset := len(p.stderr.String())
			setAlarm(u, "0.0001")
			brokertest.WaitUntil(t, "the replay pausing", func() bool { return strings.Contains(p.stderr.String()[offset:], "alarm") })
			stop(p)
			p.assertExitCode(5)
			u.runRefused("alarm", "forward", "busy", "--park", "--yes").assertOutputContains("memory")
			setAlarm(u, "0.6")
		}
		u.drainAndCountDuplicates(3000, "dlq", "work")
	})
	t.Run("another cluster", func(t *testing.T) {
		source, destination := newTestClientFor(brokertest.NewVhost(t)), brokertest.NewVhostOn(t, b)
		source.DeclareQueue("q", "classic")
		destination.DeclareQueue("q", "classic")
		source.PublishNumbered("q", 100)
		source.withEnv("SPILLWAY_API=http://lab:"+b.Password+"@"+strings.TrimPrefix(b.API(), "http://")).startCLI("forward", "q", "--park",
			"--yes").assertExitCode(1, 4)
		brokertest.RequireNoError(t, b.AddVhost(t.Context(), source.Vhost.Vhost))
		source.withEnv("SPILLWAY_API=http://lab:"+b.Password+"@"+strings.TrimPrefix(b.API(), "http://")).runRefused("same-cluster", "forward", "q", "--park", "--yes")
		source.runAction(0, "forward", "q", "--to", "q", "--to-url", destination.URL(), "--to-api", b.API())
		assertEqual(t, "the other cluster", brokertest.ParseIDs(destination.DrainQueue("q")), brokertest.ListIDs(100, nil))
		if strings.Contains(source.readFile("state/audit.jsonl"), b.Password) {
			t.Error("the destination's password is in the log")
		}
	})
}

func TestHeavyLeaderFailureDuringReplay(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartIsolatedBroker(t, localbroker.Options{Nodes: 3})
	u := newTestClientFor(brokertest.NewVhostOn(t, cluster))
	local := amqp.Table{"x-queue-leader-locator": "client-local"}
	u.DeclareQueue("dlq", "quorum", local)
	u.BindQueue("dlq", "dlx", "fanout", "")
	u.DeclareQueue("work", "quorum", local, amqp.Table{"x-dead-letter-exchange": "dlx"})
	u.PublishNumbered("work", 5000)
	u.RejectN("work", 5000)
	u.WaitForReadyCount("dlq", 5000)
	u.DeclareQueue("mixed", "quorum", local)
	u.DeclareQueue("selected", "quorum", local)
	u.PublishNumbered("mixed", 900)
	u.DeclareQueue("unreplicated", "classic", amqp.Table{"x-queue-master-locator": "client-local"})
	q, err := u.Client().FetchQueueDepth(t.Context(), "dlq")
	brokertest.RequireNoError(t, err)
	assertEqual(t, "members", len(q.Members), 3)

	// The first node leads both queues, and is also the one that the replay connects to.
	first, second := cluster.Nodes[0], cluster.Nodes[1]
	failover := u.withEnv("SPILLWAY_URL="+first.URL(u.Vhost.Vhost)+","+second.URL(u.Vhost.Vhost), "SPILLWAY_API="+first.API()+","+second.API())
	p := failover.startCLI("replay", "dlq", "--rate", "500", "--yes", allowNoConsumers, "-o", "json")
	filtered := failover.startCLI("forward", "mixed", "--to", "selected", "--where", `headers.tenant == "t1"`, "--rate", "25", "--yes")
	brokertest.WaitUntil(t, "the filtered move", func() bool { return u.FetchReadyCount("selected") > 5 })
	u.waitForMovedCount(500)
	first.Kill()
	cluster.Node = second
	u.assertReplayRecovers(p, 5000)
	// Unselected messages can stay unacked on the failed node, and the move must then exit 5.
	filtered.assertExitCode(0, 5)
	if u.FetchReadyCount("mixed")+u.FetchReadyCount("selected") < 900 {
		assertEqual(t, "the exit code", filtered.assertOutputContains("mixed", "node").ProcessState.ExitCode(), 5)
	}

	failover.waitForVerdict("unreplicated", diagnose.Stalled, diagnose.Broker)
	failover.runCLI(3, "diagnose").assertOutputMatches(`unreplicated\W+stalled`)
	brokertest.RequireNoError(t, first.Restart(t.Context()))
	q, err = u.Client().FetchQueueDepth(t.Context(), "mixed")
	brokertest.RequireNoError(t, err)
	cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(n *localbroker.Node) bool { return n.Name == q.Leader })].Kill()
	cluster.Node = first
	u = newTestClientFor(u.Reconnect())
	brokertest.WaitUntil(t, "the requeue of messages unacked on the failed node",
		func() bool { return u.FetchReadyCount("mixed")+u.FetchReadyCount("selected") >= 900 })
	u.drainAndCountDuplicates(900, "mixed", "selected")
	second.Kill()
	cluster.Nodes[2].Kill()
	u.waitForVerdict("work", diagnose.Stalled, diagnose.Broker)
}
