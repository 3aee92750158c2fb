// Package e2e runs the real binary against a real broker.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	// processTimeout kills a command that hangs. The slowest commands wait for several statistics intervals.
	processTimeout = 4 * time.Minute
	// pipeCloseTimeout bounds the wait for a child process that inherited the output pipes.
	pipeCloseTimeout = 5 * time.Second
	// verdictTimeout allows for the history that the classifier needs, which the broker samples every 5 s.
	verdictTimeout      = 2 * time.Minute
	verdictPollInterval = 2 * time.Second
)

var (
	prebuiltBinary = flag.String("binary", "", "absolute path of a spillway binary to test; by default ../cmd/spillway is built")
	// binary is the path of the binary under test.
	binary string
)

func TestMain(m *testing.M) {
	// These tests mostly wait for the broker's statistics, so far more can run at once than there are cores.
	_ = flag.Set("test.parallel", "16")
	flag.Parse()
	// The tests named TestLong... measure rates for minutes, and those named TestHeavy... use both cores.
	// They would disturb each other, so each group has its own make target. Any -run pattern includes them.
	if flag.Lookup("test.run").Value.String() == "" {
		_ = flag.Set("test.skip", "^Test(Long|Heavy)")
	}
	dir, err := os.MkdirTemp("", "spillway-e2e-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "spillway")
	code := 1
	if err := installBinary(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = brokertest.RunTests(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// installBinary creates the file at binary: a symlink to -binary if that flag is set, and otherwise a new build.
func installBinary() error {
	flag.Parse()
	if *prebuiltBinary != "" {
		return os.Symlink(*prebuiltBinary, binary)
	}
	args := []string{"build", "-o", binary}
	if raceDetector {
		args = append(args, "-race")
	}
	output, err := exec.Command("go", append(args, "../cmd/spillway")...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// testClient runs the binary with its own vhost, state directory and working directory.
type testClient struct {
	*brokertest.Vhost
	dir string
	env []string
}

func newTestClient(t *testing.T) *testClient {
	t.Helper()
	t.Parallel()
	return newTestClientFor(brokertest.NewVhost(t))
}

func newTestClientFor(v *brokertest.Vhost) *testClient {
	u := newOfflineClient(v.T)
	u.Vhost = v
	return u.withEnv("SPILLWAY_URL="+v.URL(), "SPILLWAY_API="+v.API())
}

// newOfflineClient returns a user without a broker. Its URLs name a closed port, so that no test can reach a broker that it did not start.
func newOfflineClient(t testing.TB) *testClient {
	dir := t.TempDir()
	return &testClient{Vhost: &brokertest.Vhost{T: t}, dir: dir,
		env: []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "HOME=" + dir, "GORACE=atexit_sleep_ms=0",
			"SPILLWAY_STATE_DIR=" + filepath.Join(dir, "state"), "SPILLWAY_CONFIG=" + filepath.Join(dir,
				"config.yaml"), "SPILLWAY_URL=amqp://nobody:none@127.0.0.1:1", "SPILLWAY_API=http://127.0.0.1:1"}}
}

func (u *testClient) withEnv(variables ...string) *testClient {
	other := *u
	other.env = slices.Concat(u.env, variables)
	return &other
}

// newClientOnOtherHost returns a user with another actor name and state directory, as if on another host.
func (u *testClient) newClientOnOtherHost(name string) *testClient {
	return u.withEnv("SPILLWAY_ACTOR="+name, "SPILLWAY_STATE_DIR="+u.resolvePath("state-"+name))
}

// withConfigContext writes a config whose current context has the connection of u and the YAML entries in keys. rest is appended to the file.
func (u *testClient) withConfigContext(keys, rest string) *testClient {
	u.writeFile("config.yaml", fmt.Sprintf("current: prod\ncontexts:\n  prod: {url: %q, api: %q, %s}\n%s", u.URL(), u.API(), keys, rest))
	return u.withEnv("SPILLWAY_URL=", "SPILLWAY_API=")
}

func (u *testClient) resolvePath(name string) string { return filepath.Join(u.dir, name) }

func (u *testClient) writeFile(name, content string) string {
	u.T.Helper()
	brokertest.RequireNoError(u.T, os.WriteFile(u.resolvePath(name), []byte(content), 0o700))
	return u.resolvePath(name)
}

func (u *testClient) readFile(name string) string {
	u.T.Helper()
	data, err := os.ReadFile(u.resolvePath(name))
	brokertest.RequireNoError(u.T, err)
	return string(data)
}

// process is one execution of the binary, with its captured output.
type process struct {
	*exec.Cmd
	user           *testClient
	stdout, stderr lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func (u *testClient) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(u.T.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.dir, u.env, pipeCloseTimeout
	return cmd
}

func (u *testClient) startProgram(program string, args ...string) *process {
	u.T.Helper()
	p := &process{Cmd: u.newCommand(program, args...), user: u}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	brokertest.RequireNoError(u.T, p.Start())
	return p
}

func (u *testClient) startCLI(args ...string) *process {
	u.T.Helper()
	return u.startProgram(binary, args...)
}

// runCLI runs the binary, and fails the test unless it exits with code.
func (u *testClient) runCLI(code int, args ...string) *process {
	u.T.Helper()
	return u.startCLI(args...).assertExitCode(code)
}

// runShell runs line with bash, and fails the test unless it exits with code.
func (u *testClient) runShell(code int, line string) *process {
	u.T.Helper()
	return u.startProgram("bash", "-c", line).assertExitCode(code)
}

func (p *process) String() string {
	return fmt.Sprintf("%q\nstdout: %.3000s\nstderr: %.3000s", p.Args[1:], p.stdout.String(), p.stderr.String())
}

func (p *process) assertExitCode(codes ...int) *process {
	t := p.user.T
	t.Helper()
	defer time.AfterFunc(processTimeout, func() { _ = p.Process.Kill() }).Stop()
	if err := p.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	if actual := p.ProcessState.ExitCode(); !slices.Contains(codes, actual) {
		t.Fatalf("exit %d, expected %v: %s", actual, codes, p)
	}
	if b := p.user.Broker; b != nil && strings.Contains(p.stdout.String()+p.stderr.String(), b.Password) {
		t.Fatalf("the password was printed: %s", p)
	}
	return p
}

// watchMemory returns a function that waits for the process to exit and returns its peak RSS in MiB, or 0 without /proc.
// The maxrss of wait4 is not usable, because it starts at the parent's value.
func (p *process) watchMemory() func() float64 {
	result, status := make(chan float64, 1), fmt.Sprintf("/proc/%d/status", p.Process.Pid)
	go func() {
		var kib float64
		for ; ; time.Sleep(5 * time.Millisecond) {
			data, _ := os.ReadFile(status)
			_, peak, found := strings.Cut(string(data), "VmHWM:")
			if _, err := fmt.Sscan(peak, &kib); !found || err != nil {
				result <- kib / 1024
				return
			}
		}
	}()
	return sync.OnceValue(func() float64 { return <-result })
}

// assertOutputContains fails the test unless stdout or stderr contains each of parts. Pass stable tokens such as flags and names, not sentences.
func (p *process) assertOutputContains(parts ...string) *process {
	p.user.T.Helper()
	for _, part := range parts {
		if !strings.Contains(p.stdout.String()+p.stderr.String(), part) {
			p.user.T.Fatalf("the output lacks %q: %s", part, p)
		}
	}
	return p
}

func decodeJSON[T any](p *process) T {
	p.user.T.Helper()
	var v T
	if err := json.Unmarshal([]byte(p.stdout.String()), &v); err != nil {
		p.user.T.Fatalf("%v: %s", err, p)
	}
	return v
}

// runAction runs an action with --yes, and returns its result.
func (u *testClient) runAction(code int, args ...string) action.Outcome {
	u.T.Helper()
	return decodeJSON[action.Outcome](u.runCLI(code, append(args, "--yes", "-o", "json")...))
}

func (u *testClient) fetchVerdict(queue string) diagnose.Verdict {
	u.T.Helper()
	return decodeJSON[struct{ Queues []diagnose.Verdict }](u.startCLI("diagnose", queue, "-o", "json").assertExitCode(0, 3)).Queues[0]
}

// waitForVerdict polls diagnose until queue has state and cause, and returns that verdict.
func (u *testClient) waitForVerdict(queue string, state diagnose.State, cause diagnose.Cause) (v diagnose.Verdict) {
	u.T.Helper()
	for deadline := time.Now().Add(verdictTimeout); time.Now().Before(deadline); time.Sleep(verdictPollInterval) {
		v = u.fetchVerdict(queue)
		if v.State == state && v.Cause == cause {
			return v
		}
	}
	u.T.Fatalf("%s is %s %s, expected %s %s: %v", queue, v.State, v.Cause, state, cause, v.Evidence)
	return v
}

func assertEqual[T any](t testing.TB, description string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Fatalf("%s (-expected +actual):\n%.2000s", description, diff)
	}
}

// drainAndAssertIDs drains queue, and fails the test unless it contained exactly ids, in order.
func (u *testClient) drainAndAssertIDs(queue string, ids []int) {
	u.T.Helper()
	assertEqual(u.T, "message IDs of "+queue, brokertest.ParseIDs(u.DrainQueue(queue)), ids)
}

// drainAndCountDuplicates drains queues, fails the test if an ID below n is missing, and returns the number of duplicates.
func (u *testClient) drainAndCountDuplicates(n int, queues ...string) (duplicates int) {
	u.T.Helper()
	var ids []int
	for _, q := range queues {
		ids = append(ids, brokertest.ParseIDs(u.DrainQueue(q))...)
	}
	slices.Sort(ids)
	total := len(ids)
	assertEqual(u.T, "unique message IDs", slices.Compact(ids), brokertest.ListIDs(n, nil))
	return total - n
}

// startConsumer calls settle for each delivery of queue until the test ends, and returns a counter of the calls that succeeded.
func (u *testClient) startConsumer(queue string, prefetch int, settle func(amqp.Delivery) error) *atomic.Int64 {
	u.T.Helper()
	ch, err := u.Conn().Channel()
	brokertest.RequireNoError(u.T, err)
	brokertest.RequireNoError(u.T, ch.Qos(prefetch, 0, false))
	deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
	brokertest.RequireNoError(u.T, err)
	var count atomic.Int64
	go func() {
		for d := range deliveries {
			if settle(d) == nil {
				count.Add(1)
			}
		}
	}()
	return &count
}

func ackDelivery(d amqp.Delivery) error    { return d.Ack(false) }
func rejectDelivery(d amqp.Delivery) error { return d.Reject(false) }

// runForEachQueueType runs test once for each of brokertest.QueueTypes, each in its own vhost.
func runForEachQueueType(t *testing.T, test func(u *testClient, queueType string)) {
	t.Parallel()
	for _, queueType := range brokertest.QueueTypes {
		t.Run(queueType, func(t *testing.T) { test(newTestClient(t), queueType) })
	}
}

// waitForStatistics waits until the management statistics report ready messages in queue.
func (u *testClient) waitForStatistics(queue string) {
	u.T.Helper()
	brokertest.WaitUntil(u.T, "statistics of "+queue, func() bool {
		q, err := u.Client().FetchQueue(u.T.Context(), queue)
		return err == nil && q.Ready.Value > 0
	})
}

// waitForMovedCount waits until the queue "work" has at least n ready messages.
func (u *testClient) waitForMovedCount(n int) {
	u.T.Helper()
	brokertest.WaitUntil(u.T, "messages arriving in work", func() bool { return u.FetchReadyCount("work") >= n })
}

const allowNoConsumers = "--allow=no-consumers"
