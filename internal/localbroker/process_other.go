//go:build !unix

package localbroker

import "os/exec"

func detachFromTerminal(*exec.Cmd) {}
