//go:build !unix

package action

import "os/exec"

// killProcessGroupOnCancel does nothing on a system without Unix process groups.
func killProcessGroupOnCancel(*exec.Cmd) {}
