package e2e

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/commands/jobs"
	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/tcpproxy"
)

// withAMQPHost returns a client whose AMQP URL has host, and whose management API is unchanged.
func (u *testClient) withAMQPHost(host string) *testClient {
	address, err := url.Parse(u.URL())
	brokertest.RequireNoError(u.T, err)
	address.Host = host
	return u.withEnv("SPILLWAY_URL=" + address.String())
}

// closedHost refuses connections.
const closedHost = "127.0.0.1:1"

func listenOnLoopback(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.RequireNoError(t, err)
	t.Cleanup(func() { brokertest.RequireNoError(t, listener.Close()) })
	return listener
}

// listenWithoutResponding returns the address of a port that sends nothing.
func listenWithoutResponding(t testing.TB) string { return listenOnLoopback(t).Addr().String() }

func TestCommandsWithoutAMQPPort(t *testing.T) {
	hosts := map[string]func(testing.TB) string{"refused": func(testing.TB) string { return closedHost }, "unresponsive": listenWithoutResponding}
	runForEach(t, hosts, func(u *testClient, findHost func(testing.TB) string) {
		host := findHost(u.T)
		apiOnly := u.withAMQPHost(host)
		u.declareShovelQueues("classic", "classic", 50)
		u.DeclareQueue("orders", "classic")
		consumer := u.startNamedConsumer("worker", "orders", ackDelivery)
		apiOnly.runCLI(1, "peek", "source").assertOutputContains(host)
		apiOnly.runCLI(1, "forward", "source", "--to", "work", "--yes").assertOutputContains(host)
		apiOnly.runCLI(0, "consumers", "orders")
		apiOnly.startCLI("diagnose", "orders").assertExitCode(0, 3)
		report := apiOnly.requireFailedCheck(0, "amqp", "--url")
		isKickAvailable := func(group setup.CommandAvailability) bool { return group.Commands == "kick" && group.Works }
		assertEqual(u.T, "kick is available", slices.ContainsFunc(report.Commands, isKickAvailable), true)

		assertEqual(u.T, "moved", apiOnly.runAction(0, buildShovelCommand()...).Moved, 50)
		u.drainAndAssertIDs("work", brokertest.ListIDs(50, nil))
		brokertest.WaitUntil(u.T, "a plan that lists the connection", func() bool {
			return apiOnly.startCLI("kick", "orders", "--connection", "worker", "--dry-run").assertExitCode(0, 4).exitCode() == 0
		})
		apiOnly.runAction(0, "kick", "orders", "--connection", "worker", "--observe", "0s")
		brokertest.WaitUntil(u.T, "the closed connection", consumer.connection.IsClosed)
		assertEqual(u.T, "running jobs", u.listRunningJobs(), []jobs.RunningJob{})
	})
}

func (u *testClient) listRunningJobs() []jobs.RunningJob {
	return decodeJSON[jobs.JobList](u.runCLI(0, "jobs", "-o", "json")).Running
}

var blockedScaleCommand = []string{"scale", "orders", "2", "--allow", "scale-futile", "--yes"}

// startBlockedScale starts a scale whose scale_command does not end, and returns it with its job ID once it holds its lock.
func (u *testClient) startBlockedScale() (*process, string) {
	u.DeclareQueue("orders", "classic")
	u.startConsumer("orders", 1, ackDelivery)
	u.writeFile("config.yaml", "queues:\n  - {match: orders, scale_command: [sleep, '90']}\n")
	u.awaitPrefetch("orders", 1)
	scale := u.startCLI(blockedScaleCommand...)
	var running []jobs.RunningJob
	brokertest.WaitUntil(u.T, "the lock", func() bool {
		running = u.listRunningJobs()
		return len(running) > 0
	})
	return scale, running[0].ID
}

func TestLongLeaseIsRenewedOnlyWhileItsHolderRuns(t *testing.T) {
	u := newTestClient(t).withAMQPHost(closedHost)
	scale, _ := u.startBlockedScale()
	time.Sleep(35 * time.Second) // longer than the lease
	u.runRefused("locked", blockedScaleCommand...)
	brokertest.RequireNoError(t, scale.Process.Kill())
	brokertest.WaitUntil(t, "the expiry of the lease", func() bool {
		time.Sleep(2 * time.Second)
		return u.startCLI("scale", "orders", "2", "--allow", "scale-futile", "--dry-run").assertExitCode(0, 4).exitCode() == 0
	})
}

func TestLeaseExcludesOtherActionsUntilJobIsStopped(t *testing.T) {
	u := newTestClient(t)
	apiOnly := u.withAMQPHost(closedHost)
	scale, jobID := apiOnly.startBlockedScale()
	u.runRefused("locked", blockedScaleCommand...)
	apiOnly.runRefused("locked", blockedScaleCommand...)
	apiOnly.runCLI(0, "jobs", "stop", jobID)
	scale.assertExitCode(5)

	_, err := u.Channel().QueueDeclare("spillway.lock-consumers.orders", false, false, true, false, amqp.Table{"x-spillway-id": "other"})
	brokertest.RequireNoError(t, err)
	apiOnly.runRefused("locked", blockedScaleCommand...)
}

func TestShovelWithoutAMQPCountsQuorumQueueAndSpendsSavedPlan(t *testing.T) {
	u := newTestClient(t)
	apiOnly := u.withAMQPHost(closedHost)
	u.declareShovelQueues("quorum", "quorum", 50)
	u.waitForStatistics("source")
	brokertest.WaitUntil(t, "a plan for all messages", func() bool {
		return *apiOnly.runAction(0, append(buildShovelCommand(), "--dry-run", "--save-plan", "plan.json")...).Plan.Messages == 50
	})
	outcome := apiOnly.runAction(0, "forward", "--plan", "plan.json")
	assertEqual(t, "moved, and reconciled", []any{outcome.Moved, outcome.Reconciled}, []any{int64(50), new(true)})
	u.drainAndAssertIDs("work", brokertest.ListIDs(50, nil))
	apiOnly.newClientOnOtherHost("ben").runRefused("saved-plan", "forward", "--plan", "plan.json", "--yes")
}

// startLateProxy returns the address of a proxy to port that forwards nothing on a connection until delay has passed.
func startLateProxy(t testing.TB, port int, delay time.Duration) string {
	listener := listenOnLoopback(t)
	forward := func(client net.Conn) {
		time.Sleep(delay)
		server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			go scenario.CopyWithDelay(client, server, 0)
			scenario.CopyWithDelay(server, client, 0)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return listener.Addr().String()
}

func TestSlowLinkIsNotReportedAsUnresponsivePort(t *testing.T) {
	u := newTestClient(t)
	apiProxy, err := tcpproxy.NewProxy(u.APIPort, 400*time.Millisecond)
	brokertest.RequireNoError(t, err)
	t.Cleanup(apiProxy.Close)
	u.DeclareQueue("orders", "classic")
	slow := u.withAMQPHost(startLateProxy(t, u.AMQPPort, 4*time.Second))
	slow.withEnv(fmt.Sprint("SPILLWAY_API=http://127.0.0.1:", apiProxy.Port)).runCLI(0, "peek", "orders")
}
