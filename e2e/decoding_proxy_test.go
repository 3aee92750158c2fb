package e2e

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway-mq/spillway/internal/commands/setup"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// decodingProxies change a request's path as nginx does with a URI in proxy_pass, with and without merge_slashes.
var decodingProxies = map[string]func(*http.Request){
	"merges slashes": func(request *http.Request) { request.URL.Path, request.URL.RawPath = path.Clean(request.URL.Path), "" },
	"keeps slashes":  func(request *http.Request) { request.URL.RawPath = "" },
}

// newClientInVhost creates the vhost called name, and returns a client for it.
func (u *testClient) newClientInVhost(name string) *testClient {
	u.PutResource("vhosts/"+url.PathEscape(name), "{}")
	u.PutResource("permissions/"+url.PathEscape(name)+"/"+u.Client().User(), `{"configure":".*","write":".*","read":".*"}`)
	vhost := u.Reconnect()
	vhost.Vhost = name
	return newTestClientFor(vhost)
}

// requireFailedCheck runs doctor, and fails the test unless the check called name fails with a fix that contains fixToken.
func (u *testClient) requireFailedCheck(exitCode int, name, fixToken string) setup.DoctorReport {
	u.T.Helper()
	doctor := u.runCLI(exitCode, "doctor", "-o", "json")
	report := decodeJSON[setup.DoctorReport](doctor)
	isExpected := func(check setup.Check) bool {
		return check.Name == name && !check.OK && check.Fix != nil && strings.Contains(*check.Fix, fixToken)
	}
	if !slices.ContainsFunc(report.Checks, isExpected) {
		u.T.Fatalf("expected check %q to fail with %q in its fix: %s", name, fixToken, doctor)
	}
	return report
}

func TestDecodingProxyIsNamedAndNoOtherQueueIsUsed(t *testing.T) {
	runForEach(t, decodingProxies, func(u *testClient, rewritePath func(*http.Request)) {
		// With merged slashes, the paths of the second vhost and of "/work" become those of the first vhost's "work".
		slashVhost := u.newClientInVhost("/" + u.Vhost.Vhost)
		for _, client := range []*testClient{u, slashVhost} {
			client.DeclareQueue("work", "classic")
			client.DeclareQueue("/work", "classic")
			client.PublishNumbered("work", 3)
		}
		proxied := slashVhost.startAPIProxy(rewritePath, nil)
		for _, args := range [][]string{{"peek", "work"}, {"diagnose", "work"}, {"forward", "work", "--park", "--yes"}, {"jobs"}} {
			proxied.runCLI(1, args...).assertOutputContains("proxy_pass")
		}
		proxied.requireFailedCheck(1, "reverse-proxy", "proxy_pass")
		proxied.withEnv("SPILLWAY_URL="+u.Broker.URL("/")).runCLI(1, "peek", "work").assertOutputContains("proxy_pass")

		proxied = u.startAPIProxy(rewritePath, nil)
		proxied.runCLI(0, "peek", "work")
		proxied.runCLI(1, "peek", "/work").assertOutputContains("proxy_pass")
		proxied.runCLI(1, "diagnose", "/work").assertOutputContains("proxy_pass")
		proxied.runCLI(1, "forward", "work", "--to", "/work", "--yes").assertOutputContains("proxy_pass")
		proxied.requireFailedCheck(0, "reverse-proxy", "proxy_pass")
		u.drainAndAssertIDs("work", brokertest.ListIDs(3, nil))
		slashVhost.drainAndAssertIDs("work", brokertest.ListIDs(3, nil))
	})
}

func TestMoveWorksThroughProxyThatForwardsDecodedPath(t *testing.T) {
	base := newTestClient(t)
	u := base.newClientInVhost("/" + base.Vhost.Vhost)
	u.DeclareQueue("a/source", "classic")
	u.DeclareQueue("a/work", "classic")
	u.PublishNumbered("a/source", 3)
	proxied := u.startAPIProxy(func(request *http.Request) { request.URL.Opaque = path.Clean(request.URL.Path) }, nil)
	proxied.runAction(0, "forward", "a/source", "--to", "a/work")
	u.drainAndAssertIDs("a/work", brokertest.ListIDs(3, nil))
}

func TestUnchangedPathNeedsNoProbe(t *testing.T) {
	base := newTestClient(t)
	u := base.newClientInVhost("/" + base.Vhost.Vhost)
	u.DeclareQueue("work", "classic")
	u.PublishNumbered("work", 3)
	var probeCount atomic.Int32
	u.startAPIProxy(func(request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "whoami/") {
			probeCount.Add(1)
		}
	}, nil).runCLI(0, "peek", "work")
	assertEqual(t, "probe count", probeCount.Load(), 0)
}
