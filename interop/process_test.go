//go:build interop && unix

package interop

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// supervisorScript runs its arguments, and kills the process group when stdin closes.
// Stdin is a pipe from the test binary, so no worker outlives a test run that is interrupted or times out.
const supervisorScript = `"$@" & read -r line; kill -KILL 0`

// processGroup is a producer or a worker, with its child processes.
type processGroup struct {
	t   testing.TB
	cmd *exec.Cmd
}

// startProcessGroup runs argv until the test ends. If the test fails, it logs the end of the output.
func startProcessGroup(t testing.TB, environment, argv []string) *processGroup {
	t.Helper()
	logFile, err := os.CreateTemp(t.TempDir(), "output")
	brokertest.RequireNoError(t, err)
	defer logFile.Close()

	cmd := exec.Command("sh", append([]string{"-c", supervisorScript, "sh"}, argv...)...)
	cmd.Env = environment
	cmd.Stdout = logFile
	cmd.Stderr = logFile
	// Linux divides the CPU between sessions. In one shared session, a worker that starts up would starve those that are running.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	_, err = cmd.StdinPipe()
	brokertest.RequireNoError(t, err)
	brokertest.RequireNoError(t, cmd.Start())

	group := &processGroup{t: t, cmd: cmd}
	t.Cleanup(func() {
		group.kill()
		if t.Failed() {
			logOutputTail(t, argv, logFile.Name())
		}
	})
	return group
}

// suspend sends SIGSTOP to the group, and resumes only the supervisor.
func (g *processGroup) suspend() {
	g.t.Helper()
	brokertest.RequireNoError(g.t, syscall.Kill(-g.cmd.Process.Pid, syscall.SIGSTOP))
	brokertest.RequireNoError(g.t, g.cmd.Process.Signal(syscall.SIGCONT))
}

// kill sends SIGKILL to the group and waits for its leader. Further calls do nothing.
func (g *processGroup) kill() {
	g.t.Helper()
	if g.cmd.ProcessState != nil {
		return
	}
	brokertest.RequireNoError(g.t, syscall.Kill(-g.cmd.Process.Pid, syscall.SIGKILL))
	err := g.cmd.Wait()
	if g.cmd.ProcessState == nil {
		g.t.Fatalf("wait for %q: %v", g.cmd.Args, err)
	}
}

func logOutputTail(t testing.TB, argv []string, path string) {
	const maxBytes = 1500
	output, err := os.ReadFile(path)
	brokertest.RequireNoError(t, err)
	if len(output) > 0 {
		t.Logf("output of %q:\n%s", argv, output[max(0, len(output)-maxBytes):])
	}
}
