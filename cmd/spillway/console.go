package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/term"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/text"
)

// console connects an operation to the standard streams. Results go to stdout, and all other output goes to stderr.
type console struct {
	connection app.ConnectionFlags
	format     string
	isDebug    bool

	// These depend on which standard streams are terminals.
	canPrompt, canShowTUI, canDrawBar bool
	// tuiOperations open the TUI if canShowTUI is true.
	tuiOperations []*operation.Operation

	env                                 *app.Env // nil until a call runs
	hasStarted, hasPrinted, isStreaming bool
	writeErr                            error // the last failed write to stdout

	mu           sync.Mutex // serializes writes to stderr, and guards isBarVisible
	isBarVisible bool
	stdin        *bufio.Reader
}

// outputBufferBytes is the capacity of a Linux pipe.
const outputBufferBytes = 64 << 10

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func newConsole() *console {
	return &console{canPrompt: isTerminal(os.Stdin) && isTerminal(os.Stderr), canShowTUI: isTerminal(os.Stdin) && isTerminal(os.Stdout),
		canDrawBar: isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb", stdin: bufio.NewReader(os.Stdin)}
}

func (c *console) newEnv() *app.Env {
	env := app.NewEnv(c.connection)
	env.Operator = action.Operator{Notify: c.printNotice, ShowPlan: c.printPlan, ShowProgress: c.startProgress}
	env.Emit = func(r operation.Result) {
		c.isStreaming = true
		c.printResult(r)
		if errors.Is(c.writeErr, syscall.EPIPE) {
			os.Exit(0) // the reader has closed the pipe
		}
	}
	if c.canPrompt {
		env.Confirm, env.AskPassword = c.askConfirmation, c.askPassword
	}
	return env
}

// Close waits for the audit commands of the call that ran.
func (c *console) Close() {
	if c.env != nil {
		c.env.Close()
	}
}

// Write writes p to stderr, after it erases the progress bar.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearBar()
	return os.Stderr.Write(p)
}

func (c *console) printNotice(line string) {
	text.Printf(c, "%s\n", line)
}

func (c *console) printPlan(p *action.Plan) {
	var plan bytes.Buffer
	p.Print(&plan)
	fmt.Fprint(c, plan.String()) // one write, so that no debug line splits the plan
}

func (c *console) askConfirmation(ctx context.Context, q action.Question) bool {
	if q.RequiredAnswer == "" {
		q.Text += " [y/N]"
	}
	text.Printf(os.Stderr, "%s ", q.Text)
	answers := make(chan string, 1)
	go func() {
		line, err := c.stdin.ReadString('\n')
		debuglog.IgnoreError("read confirmation", err)
		answers <- strings.TrimRight(line, "\r\n")
	}()
	select {
	case <-ctx.Done():
		text.Printf(os.Stderr, "\n")
		return false
	case answer := <-answers:
		return q.IsAffirmative(answer)
	}
}

func (c *console) askPassword(ctx context.Context, prompt string) (string, error) {
	text.Printf(os.Stderr, "%s", prompt)
	defer text.Printf(os.Stderr, "\n")
	fd := int(os.Stdin.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	typed := make(chan []byte, 1)
	go func() {
		password, err := term.ReadPassword(fd)
		debuglog.IgnoreError("read password", err)
		typed <- password
	}()
	select {
	case <-ctx.Done():
		return "", errors.Join(context.Cause(ctx), term.Restore(fd, state))
	case password := <-typed:
		return string(password), nil
	}
}

func (c *console) printResult(result operation.Result) {
	c.hasPrinted = true
	if c.format == "json" {
		c.printJSON(result)
		return
	}
	out := bufio.NewWriterSize(os.Stdout, outputBufferBytes)
	var err error
	if r, ok := result.(operation.Renderer); ok && c.format != "text" && c.format != "table" {
		err = r.Render(out, c.format)
	} else {
		result.Print(out)
	}
	c.recordWriteError(errors.Join(err, out.Flush()))
}

func (c *console) printJSON(v any) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if !c.isStreaming && isTerminal(os.Stdout) {
		encoder.SetIndent("", "  ")
	}
	err := encoder.Encode(v)
	if err == nil {
		_, err = os.Stdout.Write(text.EscapeJSON(out.Bytes()))
	}
	c.recordWriteError(err)
}

// recordWriteError stores err for the exit code. EPIPE is not an error for a single result, as in `spillway peek q | head`.
func (c *console) recordWriteError(err error) {
	if err != nil && (c.isStreaming || !errors.Is(err, syscall.EPIPE)) {
		c.writeErr = fmt.Errorf("cannot write the result: %w", err)
	}
}
