package e2e

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/tcpproxy"
)

const socksPassword = "hunter2-socks"

// startBastion returns a SOCKS server through which the broker of u is reachable as mq.test, on the default ports.
func (u *testClient) startBastion() *tcpproxy.SOCKSServer {
	return tcpproxy.StartSOCKSServer(u.T, socksPassword, map[string]string{
		"mq.test:5672": fmt.Sprint("127.0.0.1:", u.AMQPPort), "mq.test:15672": fmt.Sprint("127.0.0.1:", u.APIPort),
	})
}

func (u *testClient) withBastionURL(bastion *tcpproxy.SOCKSServer) *testClient {
	brokerURL := strings.Replace(u.URL(), fmt.Sprint("127.0.0.1:", u.AMQPPort), "mq.test", 1)
	return u.withEnv("SPILLWAY_URL="+brokerURL, "SPILLWAY_API=").withSOCKSProxy(bastion)
}

func (u *testClient) withSOCKSProxy(bastion *tcpproxy.SOCKSServer) *testClient {
	return u.withEnv("ALL_PROXY=socks5h://ana:" + socksPassword + "@" + bastion.Address)
}

// runDoctorCheck runs doctor, and returns the check called name.
func (u *testClient) runDoctorCheck(exitCode int, name string) setup.Check {
	u.T.Helper()
	checks := decodeJSON[setup.DoctorReport](u.runCLI(exitCode, "doctor", "-o", "json")).Checks
	index := slices.IndexFunc(checks, func(c setup.Check) bool { return c.Name == name })
	if index < 0 {
		u.T.Fatalf("doctor has no check %q: %+v", name, checks)
	}
	return checks[index]
}

func TestReplayThroughSOCKSProxy(t *testing.T) {
	u := newTestClient(t)
	bastion := u.startBastion()
	u = u.withBastionURL(bastion)
	u.CreateDeadLetters("quorum", 20)
	assertEqual(t, "moved", u.runAction(0, "replay", "dlq", allowNoConsumers).Moved, 20)
	u.drainAndAssertIDs("work", brokertest.ListIDs(20, nil))
	assertEqual(t, "requested addresses", bastion.ListRequestedAddresses(), []string{"mq.test:15672", "mq.test:5672"})
	check := u.runDoctorCheck(0, "proxy")
	assertEqual(t, "passed, and names the proxy", []bool{check.OK, strings.Contains(check.Detail, bastion.Address)}, []bool{true, true})
}

func TestFailingSOCKSProxyIsNamedWithoutItsPassword(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 3)
	bastion := u.startBastion()
	// The bastion has no route for the loopback addresses of u.
	for _, test := range []struct{ password, proxyAddress string }{
		{socksPassword, bastion.Address}, {socksPassword + "-wrong", bastion.Address}, {socksPassword, allocateLoopbackAddress(t)},
	} {
		proxied := u.withEnv("all_proxy=socks5://ana:" + test.password + "@" + test.proxyAddress)
		p := proxied.runCLI(1, "replay", "dlq", "--yes", allowNoConsumers, "--debug").assertOutputContains(test.proxyAddress, "all_proxy")
		assertEqual(t, "the output has the password", strings.Contains(p.stderr.String(), socksPassword), false)
		check := proxied.runDoctorCheck(1, "proxy")
		assertEqual(t, "passed, and has a fix", []bool{check.OK, check.Fix != nil}, []bool{false, true})
		proxied.withEnv("NO_PROXY=127.0.0.1").runCLI(0, "doctor")
	}
	u.withEnv("ALL_PROXY=http://"+bastion.Address).runCLI(0, "doctor")
	u.drainAndAssertIDs("dlq", brokertest.ListIDs(3, nil))
}

func TestHTTPProxyTakesPrecedenceForManagementAPI(t *testing.T) {
	u := newTestClient(t)
	apiURL := &url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", u.APIPort)}
	httpProxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(apiURL))
	defer httpProxy.Close()
	bastion := u.startBastion()
	assertEqual(t, "amqp passed", u.withBastionURL(bastion).withEnv("HTTP_PROXY="+httpProxy.URL).runDoctorCheck(0, "amqp").OK, true)
	assertEqual(t, "requested addresses", bastion.ListRequestedAddresses(), []string{"mq.test:5672"})
}
