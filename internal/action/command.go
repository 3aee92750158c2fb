package action

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// outputCloseTimeout is how long a background child may keep a command's output open after the command has exited.
	outputCloseTimeout = time.Second
	// maxOutputBytes limits the memory for each of a command's stdout and stderr.
	maxOutputBytes = 1 << 20
	// maxStderrLength is the number of characters of stderr in an error, so that it fits on one screen.
	maxStderrLength = 2000
)

// RunCommand runs a configured command and returns its stdout, with passwords redacted.
// Values from the broker are passed only in variables (NAME=VALUE), never in argv.
func (e *Environment) RunCommand(ctx context.Context, argv []string, variables ...string) (stdout string, err error) {
	var stdoutBuffer, stderrBuffer limitedBuffer
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Env = slices.Concat(os.Environ(), []string{"SPILLWAY_VHOST=" + e.Client.Vhost}, variables)
	command.Stdout, command.Stderr, command.WaitDelay = &stdoutBuffer, &stderrBuffer, outputCloseTimeout
	killProcessGroupOnCancel(command)
	err = command.Run()
	if errors.Is(err, exec.ErrWaitDelay) { // The command succeeded, and a background child still has its output open.
		debuglog.IgnoreError("wait for the command's output", err)
		err = nil
	}
	stdout, stderr := e.redactOutput(&stdoutBuffer), e.redactOutput(&stderrBuffer)
	if err == nil {
		for line := range strings.Lines(stderr) {
			e.Notify("  " + strings.TrimSpace(line))
		}
		return stdout, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return stdout, fmt.Errorf("%s: %w; %s", argv[0], err, cmp.Or(text.Truncate(stderr, maxStderrLength), "it wrote nothing to stderr"))
}

func (e *Environment) redactOutput(output *limitedBuffer) string {
	return strings.TrimSpace(endpoint.HidePasswords(e.Client.Redact(output.buffer.String())))
}

// limitedBuffer stores the first maxOutputBytes that are written to it, and discards the rest.
type limitedBuffer struct{ buffer bytes.Buffer }

func (b *limitedBuffer) Write(data []byte) (int, error) {
	b.buffer.Write(data[:min(len(data), maxOutputBytes-b.buffer.Len())])
	return len(data), nil
}
