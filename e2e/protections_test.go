package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/tcpproxy"
)

// formatContext returns one entry of the config's contexts.
func formatContext(name, amqpURL, apiURL, keys string) string {
	return fmt.Sprintf("  %s: {url: %q, api: %q, %s}\n", name, amqpURL, apiURL, keys)
}

// expectRefusal runs an action with --yes, and fails the test unless the guard refuses it.
func expectRefusal(u *testClient, guard string, args ...string) {
	u.T.Helper()
	assertEqual(u.T, "guard of "+strings.Join(args, " "), *u.runAction(4, args...).Guard, guard)
}

// waitForAuditRecords waits until the file of an audit_command has count records.
func waitForAuditRecords(u *testClient, file string, count int) {
	u.T.Helper()
	brokertest.WaitUntil(u.T, fmt.Sprintf("%d records in %s", count, file), func() bool {
		data, _ := os.ReadFile(u.resolvePath(file))
		return strings.Count(string(data), "\n") == count
	})
}

func TestReadOnlyAppliesOnEveryRouteToTheVhost(t *testing.T) {
	u := newTestClient(t)
	dev := brokertest.NewVhost(t)
	for _, vhost := range []*brokertest.Vhost{u.Vhost, dev} {
		vhost.DeclareQueue("q", "classic")
		vhost.PublishNumbered("q", 3)
	}
	parked := u.runAction(0, "forward", "q", "--park", "--limit", "1")
	u.writeFile("config.yaml", "current: dev\ncontexts:\n"+formatContext("dev", dev.URL(), dev.API(), "")+
		formatContext("prod", u.URL(), u.API(), "read_only: true, audit_command: [sh, -c, 'cat >> shipped']"))
	u.writeFile("book.yaml", "steps:\n  - forward: {queue: q, park: true}\n")
	inDev := u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
	hostReplacer := strings.NewReplacer("127.0.0.1", "LocalHost")

	expectRefusal(u, "read-only", "forward", "q", "--park")
	expectRefusal(inDev, "read-only", "forward", "q", "--park", "--url", hostReplacer.Replace(u.URL()), "--api", hostReplacer.Replace(u.API()))
	expectRefusal(inDev, "read-only", "forward", "q", "--park", "-V", u.Vhost.Vhost)
	expectRefusal(inDev, "read-only", "forward", "q", "--to", "q", "--to-url", u.URL(), "--to-api", u.API())
	expectRefusal(inDev, "read-only", "forward", "q", "--to", "q", "--to-context", "prod")
	expectRefusal(inDev, "read-only", "undo", parked.ID, allowNoConsumers)
	u.runCLI(0, "audit", "note", "shipped without a broker")
	waitForAuditRecords(u, "shipped", 7)
	u.runCLI(4, "runbook", "run", "book.yaml", "--yes", "-o", "json").assertOutputContains(`"guard":"read-only"`, "prod")
	u.drainAndAssertIDs("q", []int{1, 2})

	assertEqual(t, "moved in the unprotected vhost", u.runAction(0, "forward", "q", "--park", "-V", dev.Vhost).Moved, 3)
}

func TestWritableAndReadOnlyContextsOnSameVhost(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 6)
	contexts := "contexts:\n" + formatContext("viewer", u.URL(), u.API(), "read_only: true, require_reason: true, audit_command: [sh, -c, 'cat >> shipped']") +
		formatContext("admin", u.URL(), u.API(), "audit_command: [sh, -c, 'cat >> admin-shipped']")
	u.writeFile("config.yaml", contexts)
	named := u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
	park := []string{"forward", "q", "--park", "--limit", "2", "--context", "admin"}
	assertEqual(t, "moved", named.runAction(0, park...).Moved, 2)
	waitForAuditRecords(u, "shipped", 2)
	waitForAuditRecords(u, "admin-shipped", 2)
	expectRefusal(u, "read-only", "forward", "q", "--park")

	u.writeFile("config.yaml", contexts+formatContext("oncall", u.URL(), u.API(), "protected: true, require_reason: true, max_rate: 50"))
	expectRefusal(named, "reason", park...)
	expectRefusal(named, "approval", append(park, "--reason", "test")...)
	outcome := named.runAction(0, append(park, "--reason", "test", "--approved-by", "ben")...)
	assertEqual(t, "planned seconds for 2 messages at max_rate", *outcome.Plan.Seconds, 0.04)
}

func TestProtectionsFollowTheClusterIdentity(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.PublishNumbered("q", 1)
	// The proxies give the broker a second AMQP address and a second management URL.
	proxy, err := tcpproxy.NewProxy(u.AMQPPort, 0)
	brokertest.RequireNoError(t, err)
	t.Cleanup(proxy.Close)
	aliasURL := strings.Replace(u.URL(), fmt.Sprint(":", u.AMQPPort), fmt.Sprint(":", proxy.Port), 1)
	aliasAPI := u.startProxy(new(atomic.Bool), func(*http.Request) {})

	u.writeFile("config.yaml", "contexts:\n"+formatContext("prod", aliasURL, aliasAPI, "read_only: true"))
	expectRefusal(u.newClientOnOtherHost("ben"), "read-only", "forward", "q", "--park")

	u.writeFile("secret", u.Password+"\n")
	u.writeFile("calls", "")
	u.writeFile("config.yaml", "contexts:\n"+formatContext("prod", strings.Replace(aliasURL, ":"+u.Password, "", 1), aliasAPI,
		"read_only: true, password_command: [sh, -c, 'echo called >> calls; cat secret']"))
	u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=").runCLI(0, "jobs", "--context", "prod")
	expectRefusal(u, "read-only", "forward", "q", "--park")
	expectRefusal(u.withEnv("SPILLWAY_URL="+u.AddUser("management", ".*", ".*", ".*")), "read-only", "forward", "q", "--park")
	assertEqual(t, "calls of password_command", u.readFile("calls"), "called\n")
	u.drainAndAssertIDs("q", []int{0})
}
