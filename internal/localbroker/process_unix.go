//go:build unix

package localbroker

import (
	"os/exec"
	"syscall"
)

// detachFromTerminal starts cmd in a new session, so that Ctrl-C reaches only the parent, which then stops its children in order.
func detachFromTerminal(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }
