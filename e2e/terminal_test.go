package e2e

import (
	"encoding/base64"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// keyInterval makes each key arrive in its own read, so that Esc is not parsed as Alt.
	keyInterval = 100 * time.Millisecond
	// redrawDelay covers several frames of the TUI.
	redrawDelay        = 500 * time.Millisecond
	screenPollInterval = 10 * time.Millisecond
	// screenTimeout allows for a verdict to stabilize on a loaded machine.
	screenTimeout = 2 * time.Minute
	// terminalExitTimeout allows for running jobs and the demo's broker to stop.
	terminalExitTimeout = time.Minute
)

// terminal runs the binary in a pseudo-terminal and emulates the screen.
type terminal struct {
	*testClient
	cmd *exec.Cmd
	pty *os.File

	mu        sync.Mutex
	screen    *vt.Emulator
	rawOutput lockedBuffer
}

const (
	enter = "\r"
	esc   = "\x1b"
	tab   = "\t"
)

// openTerminal starts the binary with args in a terminal of width×height cells.
func (u *testClient) openTerminal(width, height int, args ...string) *terminal {
	u.T.Helper()
	term := &terminal{testClient: u, cmd: u.withEnv("TERM=xterm-256color", "LANG=C.UTF-8").newCommand(binary, args...), screen: vt.NewEmulator(width, height)}
	var err error
	term.pty, err = pty.StartWithSize(term.cmd, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)})
	brokertest.RequireNoError(u.T, err)
	// The emulator's replies are discarded, because some terminals do not reply to queries.
	go copyTerminalStream(io.Discard, term.screen)
	go copyTerminalStream(io.MultiWriter(term, &term.rawOutput), term.pty)
	u.T.Cleanup(func() {
		debuglog.IgnoreError("close the pseudo-terminal", term.pty.Close())
		debuglog.IgnoreError("wait for the process", term.cmd.Wait())
	})
	return term
}

func copyTerminalStream(destination io.Writer, source io.Reader) {
	_, err := io.Copy(destination, source)
	debuglog.IgnoreError("copy a terminal stream", err)
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *terminal) screenText() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

func (term *terminal) resizeScreen(width, height int) {
	term.mu.Lock()
	term.screen.Resize(width, height)
	term.mu.Unlock()
	brokertest.RequireNoError(term.T, pty.Setsize(term.pty, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}))
}

// pressKeys writes each of keys to the terminal.
func (term *terminal) pressKeys(keys ...string) *terminal {
	for _, key := range keys {
		_, err := term.pty.WriteString(key)
		brokertest.RequireNoError(term.T, err)
		term.sleepFor(keyInterval)
	}
	return term
}

func (term *terminal) sleepFor(duration time.Duration) {
	brokertest.RequireNoError(term.T, wait.Sleep(term.T.Context(), duration))
}

// waitForText waits until each of substrings, in order, has been on the screen.
func (term *terminal) waitForText(substrings ...string) *terminal {
	term.T.Helper()
	for _, substring := range substrings {
		isVisible, err := wait.Until(term.T.Context(), screenPollInterval, screenTimeout, func() (bool, error) {
			return strings.Contains(term.screenText(), substring), nil
		})
		brokertest.RequireNoError(term.T, err)
		if !isVisible {
			term.T.Fatalf("the screen did not contain %q within %s:\n%s", substring, screenTimeout, term.screenText())
		}
	}
	return term
}

// selectRowByText cycles the selection through the first rows of a list until substring is on the screen.
func (term *terminal) selectRowByText(substring string) *terminal {
	term.T.Helper()
	const rowCount, maxAttempts = 8, 120
	for attempt := 1; !strings.Contains(term.screenText(), substring); attempt++ {
		if attempt > maxAttempts {
			term.T.Fatalf("no selected row displayed %q in %d attempts:\n%s", substring, maxAttempts, term.screenText())
		}
		if attempt%rowCount == 0 {
			term.pressKeys("g")
		} else {
			term.pressKeys("j")
		}
		term.sleepFor(redrawDelay)
	}
	return term
}

var clipboardPattern = regexp.MustCompile("\x1b]52;c;([^\a]*)\a")

// readClipboard returns the text of the first OSC 52 sequence that the process has written.
func (term *terminal) readClipboard() string {
	term.T.Helper()
	match := clipboardPattern.FindStringSubmatch(term.rawOutput.String())
	if match == nil {
		term.T.Fatal("the terminal output contains no OSC 52 sequence")
	}
	content, err := base64.StdEncoding.DecodeString(match[1])
	brokertest.RequireNoError(term.T, err)
	return string(content)
}

// waitForExit waits for the process and checks its exit code.
func (term *terminal) waitForExit(expectedCode int) {
	term.T.Helper()
	watchdog := time.AfterFunc(terminalExitTimeout, func() { debuglog.IgnoreError("kill the process", term.cmd.Process.Kill()) })
	defer watchdog.Stop()
	err := term.cmd.Wait()
	if code := term.cmd.ProcessState.ExitCode(); code != expectedCode {
		term.T.Fatalf("exit code = %d (%v), expected %d:\n%s", code, err, expectedCode, term.screenText())
	}
}
