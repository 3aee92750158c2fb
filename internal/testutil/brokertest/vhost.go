// Package brokertest provides tests with a real broker and one vhost for each test.
package brokertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/scenario"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// conditionTimeout allows for many statistics intervals on a loaded machine. Only a failing test reaches it.
	conditionTimeout      = 90 * time.Second
	conditionPollInterval = 50 * time.Millisecond
)

var (
	sharedBroker      atomic.Pointer[localbroker.Broker]
	nameCounter       atomic.Int64
	startSharedBroker = sync.OnceValues(func() (*localbroker.Broker, error) {
		b, err := localbroker.Start(context.Background(), localbroker.Options{Notify: printProgress,
			Plugins: []string{"rabbitmq_shovel", "rabbitmq_shovel_management", "rabbitmq_prometheus"}})
		sharedBroker.Store(b)
		return b, err
	})
)

func printProgress(line string) { fmt.Fprintln(os.Stderr, line) }

// RunTests runs a package's tests, then stops their shared broker.
func RunTests(m *testing.M) int {
	// The brokers of the tests are on this machine, whatever proxy the developer uses.
	for _, variable := range []string{"ALL_PROXY", "all_proxy"} {
		if err := os.Unsetenv(variable); err != nil {
			panic(err)
		}
	}
	defer func() {
		if b := sharedBroker.Load(); b != nil {
			b.Stop()
		}
	}()
	return m.Run()
}

// requireBroker skips the test if RabbitMQ is not installed, except in CI, and fails it on any other error.
func requireBroker(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, localbroker.ErrUnavailable) && os.Getenv("CI") == "" {
		t.Skipf("%v (to run this test, %s)", err, localbroker.InstallHint)
	}
	RequireNoError(t, err)
}

// RequireNoError fails the test on an error.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// StartIsolatedBroker starts a broker for a test that restarts it, raises an alarm or needs its own configuration.
func StartIsolatedBroker(t testing.TB, opts localbroker.Options) *localbroker.Broker {
	t.Helper()
	opts.Notify = printProgress
	b, err := localbroker.Start(t.Context(), opts)
	if err != nil {
		// Another starting broker can take a port between its selection and its use.
		t.Logf("the first start of the broker failed: %v", err)
		b, err = localbroker.Start(t.Context(), opts)
	}
	requireBroker(t, err)
	t.Cleanup(b.Stop)
	return b
}

// Vhost is a virtual host that belongs to one test.
type Vhost struct {
	*localbroker.Broker
	T     testing.TB
	Vhost string

	conn *amqp.Connection
	ch   *amqp.Channel
}

// NewVhost creates a vhost on the broker that the package's tests share.
func NewVhost(t testing.TB) *Vhost {
	t.Helper()
	b, err := startSharedBroker()
	requireBroker(t, err)
	return NewVhostOn(t, b)
}

// NewVhostOn creates a vhost on broker b.
func NewVhostOn(t testing.TB, b *localbroker.Broker) *Vhost {
	t.Helper()
	v := &Vhost{Broker: b, T: t, Vhost: fmt.Sprint("test-", nameCounter.Add(1))}
	RequireNoError(t, b.AddVhost(t.Context(), v.Vhost))
	t.Cleanup(func() {
		if lines := b.ReadCrashLog(); t.Failed() && len(lines) > 0 {
			t.Logf("the broker's last crashes:\n%s", strings.Join(lines[max(0, len(lines)-20):], "\n"))
		}
		if v.conn != nil {
			_ = v.conn.CloseDeadline(time.Now().Add(time.Second))
		}
		if b == sharedBroker.Load() {
			_ = b.CallAPI(context.Background(), http.MethodDelete, "vhosts/"+v.Vhost, nil)
		}
	})
	return v
}

// Reconnect returns a copy of v that opens new connections to the broker's current node.
func (v *Vhost) Reconnect() *Vhost { return &Vhost{Broker: v.Broker, T: v.T, Vhost: v.Vhost} }

// URL returns the administrator's AMQP URL for this vhost.
func (v *Vhost) URL() string { return v.Broker.URL(v.Vhost) }

// Client returns a broker.Client for this vhost.
func (v *Vhost) Client() *broker.Client {
	a, err := endpoint.ParseAddress([]string{v.URL()}, []string{v.API()})
	RequireNoError(v.T, err)
	return broker.NewClient(a)
}

// Conn returns a connection that is closed when the test ends. It reconnects if the previous connection is closed.
func (v *Vhost) Conn() *amqp.Connection {
	if v.conn == nil || v.conn.IsClosed() {
		var err error
		v.conn, err = amqp.Dial(v.URL())
		RequireNoError(v.T, err)
	}
	return v.conn
}

// Channel returns a channel in confirm mode.
func (v *Vhost) Channel() *amqp.Channel {
	if v.ch == nil || v.ch.IsClosed() {
		var err error
		v.ch, err = v.Conn().Channel()
		RequireNoError(v.T, err)
		RequireNoError(v.T, v.ch.Confirm(false))
	}
	return v.ch
}

// PutResource sends a PUT request with body to path of the management API.
func (v *Vhost) PutResource(path, body string) {
	v.T.Helper()
	RequireNoError(v.T, v.CallAPI(v.T.Context(), http.MethodPut, path, []byte(body)))
}

// AddUser creates a user with tags and the three permission patterns, and returns its AMQP URL.
func (v *Vhost) AddUser(tags, configure, write, read string) string {
	v.T.Helper()
	name := fmt.Sprint("user-", nameCounter.Add(1))
	v.PutResource("users/"+name, fmt.Sprintf(`{"password":%q,"tags":%q}`, v.Password, tags))
	v.PutResource("permissions/"+v.Vhost+"/"+name, fmt.Sprintf(`{"configure":%q,"write":%q,"read":%q}`, configure, write, read))
	u, _ := url.Parse(v.URL())
	u.User = url.UserPassword(name, v.Password)
	return u.String()
}

// RunWorkloads runs workloads until the test ends.
func (v *Vhost) RunWorkloads(workloads ...scenario.Workload) *scenario.Run {
	v.T.Helper()
	run, err := scenario.RunWorkloads(v.T.Context(), v.Node, v.Vhost, 1, workloads...)
	RequireNoError(v.T, err)
	v.T.Cleanup(run.Stop)
	return run
}

// WaitUntil polls condition, and fails the test with description if it is still false after conditionTimeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !pollCondition(conditionPollInterval, conditionTimeout, condition) {
		t.Fatalf("timed out after %v waiting for %s", conditionTimeout, description)
	}
}

// pollCondition reports whether condition became true within timeout. It ignores the test's context, so a cleanup can call it.
func pollCondition(interval, timeout time.Duration, condition func() bool) bool {
	isMet, err := wait.Until(context.Background(), interval, timeout, func() (bool, error) { return condition(), nil })
	return isMet && err == nil
}
