//go:build unix

package action

import (
	"os/exec"
	"syscall"
)

// killProcessGroupOnCancel makes the cancellation of cmd also kill its child processes, such as a kubectl that a script has started.
func killProcessGroupOnCancel(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
