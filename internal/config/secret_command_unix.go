//go:build unix

package config

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// detachFromTerminal runs cmd in a new session, where it cannot open /dev/tty, and makes cancellation kill its child processes too.
func detachFromTerminal(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// gpg-agent would open the terminal that GPG_TTY names.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GPG_TTY=") })
}
