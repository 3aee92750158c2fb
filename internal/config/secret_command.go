package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
	"unicode"

	"github.com/spillway-mq/spillway/internal/broker/oauth"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// secretCommandTimeout allows time to type a passphrase for password_command or token_command.
	secretCommandTimeout = time.Minute
	// secretCommandWaitDelay bounds the wait for a child process that keeps the command's output pipes open.
	secretCommandWaitDelay = time.Second
	// maxStderrLength is the number of characters of the command's stderr that an error quotes.
	maxStderrLength = 200
)

// secretCommand is a configured command that prints a password or a token.
type secretCommand struct {
	// key is the config key, which errors name.
	key  string
	argv Command
	// isDetached denies the command the terminal.
	isDetached bool
	// tokens redacts previous tokens from the command's stderr. It may be nil.
	tokens *oauth.Source
}

// newTokenSource runs argv for the first token. Only that run may prompt, and only if isTerminalInUse is false.
func newTokenSource(ctx context.Context, argv Command, isTerminalInUse bool) (*oauth.Source, error) {
	command := &secretCommand{key: "token_command", argv: argv, isDetached: isTerminalInUse}
	initialToken, err := command.fetchToken(ctx)
	if err != nil {
		return nil, err
	}
	command.isDetached = true
	command.tokens = oauth.NewSource(initialToken, command.fetchToken)
	return command.tokens, nil
}

// fetchToken returns the first line of the output without a BOM or surrounding white space.
func (c *secretCommand) fetchToken(ctx context.Context) (string, error) {
	line, err := c.run(ctx)
	token := strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
	if err == nil && (token == "" || strings.ContainsFunc(token, unicode.IsSpace)) {
		return "", c.newError("printed a line that is not a token: it is blank or contains white space")
	}
	return token, err
}

// run returns the first line that the command writes to stdout. Its errors never contain that line.
func (c secretCommand) run(parent context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(parent, secretCommandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	cmd.Stderr, cmd.WaitDelay = &stderr, secretCommandWaitDelay
	if c.isDetached {
		detachFromTerminal(cmd)
	}
	out, err := cmd.Output()
	line, _, _ := strings.Cut(string(out), "\n")
	line = strings.TrimSuffix(line, "\r")
	switch {
	case err == nil && line != "":
		return line, nil
	case err == nil:
		return "", c.newError("printed nothing")
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && parent.Err() == nil:
		return "", c.newError("did not finish within %s", text.FormatDuration(secretCommandTimeout))
	}
	errorOutput := c.tokens.Redact(strings.TrimSpace(stderr.String()))
	if line != "" {
		errorOutput = strings.ReplaceAll(errorOutput, line, "***")
	}
	return "", c.newError("failed: %w: %s", err, text.Truncate(errorOutput, maxStderrLength))
}

func (c secretCommand) newError(format string, args ...any) error {
	return fmt.Errorf("%s (%s) %w; run it in a shell to find the cause", c.key, c.argv[0], fmt.Errorf(format, args...))
}
