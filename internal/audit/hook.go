package audit

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// hookCommandTimeout kills a hung audit_command, so that a long-running process does not accumulate them.
	hookCommandTimeout = time.Minute
	// hookExitTimeout is long enough to report an immediate failure, and short enough not to delay the exit noticeably.
	hookExitTimeout = 250 * time.Millisecond
)

// Hook passes each record to the configured audit_command. It never blocks or fails an append.
type Hook struct {
	Command []string
	// Warn is called at most once, for the first failure.
	Warn func(string)

	running  sync.WaitGroup
	warnOnce sync.Once
}

func (h *Hook) reportFailure(err error) {
	slog.Debug("audit_command failed", "error", err)
	h.warnOnce.Do(func() {
		h.Warn(fmt.Sprintf("audit_command failed (%v); the local log is complete; check the command in the config", err))
	})
}

// sendRecord starts the command with line as its standard input.
func (h *Hook) sendRecord(line []byte) {
	if h == nil {
		return
	}
	// Unlike a pipe, a file stays readable after this process exits.
	input, err := os.CreateTemp("", "spillway-record-")
	if err != nil {
		h.reportFailure(err)
		return
	}
	command := exec.Command(h.Command[0], h.Command[1:]...)
	command.Stdin = input
	_, writeErr := input.Write(line)
	_, seekErr := input.Seek(0, io.SeekStart)
	err = errors.Join(writeErr, seekErr)
	if err == nil {
		err = command.Start()
	}
	debuglog.IgnoreError("close audit_command input", input.Close())
	removeErr := os.Remove(input.Name())
	h.running.Go(func() {
		if err == nil {
			killTimer := time.AfterFunc(hookCommandTimeout, func() { debuglog.IgnoreError("kill audit_command", command.Process.Kill()) })
			defer killTimer.Stop()
			err = command.Wait()
		}
		if removeErr != nil { // Windows cannot remove a file while it is open
			debuglog.IgnoreError("remove audit_command input", os.Remove(input.Name()))
		}
		if err != nil {
			h.reportFailure(err)
		}
	})
}

// Wait blocks until the started commands exit or hookExitTimeout expires. Slower commands continue to run.
func (h *Hook) Wait() {
	if h == nil {
		return
	}
	done := make(chan struct{})
	go func() {
		h.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(hookExitTimeout):
	}
}
