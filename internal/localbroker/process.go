package localbroker

import (
	"io"
	"os"
	"os/exec"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// supervisorScript runs a program until the shell's standard input closes. The kernel closes it when this process exits for any
// reason, including SIGKILL, so no broker is left running.
const supervisorScript = `exec 3<&0
"$@" </dev/null 3<&- & child=$!
{ read -r _ <&3; kill -9 $child; } 2>/dev/null & watcher=$!
wait $child; kill $watcher 2>/dev/null; wait`

// cleanupScript removes a directory when its standard input closes. It retries, because exiting servers may still write there.
const cleanupScript = `read -r _; for _ in 1 2 3; do rm -rf "$1" && sleep 0.2 && [ ! -e "$1" ] && break; done`

// process is a shell script that exits when stdin is closed.
type process struct {
	stdin io.Closer
	done  chan struct{}
}

func startScript(script string, env []string, dir string, log *os.File, argv ...string) (*process, error) {
	cmd := exec.Command("/bin/sh", append([]string{"-c", script, "spillway-lab"}, argv...)...)
	cmd.Env, cmd.Dir = env, dir
	if log != nil {
		cmd.Stdout, cmd.Stderr = log, log
	}
	detachFromTerminal(cmd)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{stdin, make(chan struct{})}
	go func() {
		debuglog.IgnoreError("wait for broker process", cmd.Wait()) // an error is expected after a kill
		close(p.done)
	}()
	return p, nil
}

func (p *process) stopAndWait() {
	if p != nil {
		debuglog.IgnoreError("close stdin of broker process", p.stdin.Close())
		<-p.done
	}
}
