//go:build !unix

package config

import "os/exec"

// detachFromTerminal does nothing on a system without Unix sessions.
func detachFromTerminal(*exec.Cmd) {}
