// Command spillway diagnoses RabbitMQ backlogs, and acts on them safely.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
	"github.com/spillway-mq/spillway/internal/operation"
	"github.com/spillway-mq/spillway/internal/quietstart"
	"github.com/spillway-mq/spillway/internal/text"
)

// version is set by a release build.
var version string

func resolveVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" && info.Main.Version != "(devel)" {
		version = info.Main.Version
	}
	if version == "" {
		return "0.1.0-dev"
	}
	return strings.TrimPrefix(version, "v")
}

// gcPercent replaces the default of 100. A move allocates fast and has a small live heap, so the default collects too often.
const gcPercent = 200

func main() {
	quietstart.RestoreEnvironment()
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(gcPercent)
	}
	os.Exit(runCommandLine(copyAndRedactArgs()))
}

// runCommandLine executes args and returns the exit code.
func runCommandLine(args []string) int {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	// SIGPIPE must not terminate a move between a publish and its ack.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() { stop(fmt.Errorf("stopped by a signal (%v)", <-signals)) }()

	c := newConsole()
	defer c.Close()
	slog.SetDefault(slog.New(slog.DiscardHandler)) // until --debug is parsed
	root := c.newRootCommand()
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err != nil && !c.hasStarted {
		err = app.UsageError{Err: err}
	}
	c.printError(err)
	return operation.ExitCode(err)
}

func (c *console) printError(err error) {
	if err == nil {
		return
	}
	if c.format == "json" && !c.hasPrinted {
		c.printJSON(struct {
			Error    string `json:"error"`
			ExitCode int    `json:"exit_code"`
		}{endpoint.HidePasswords(err.Error()), operation.ExitCode(err)})
	}
	for line := range strings.SplitSeq(endpoint.HidePasswords(err.Error()), "\n") {
		if line != "" {
			text.Printf(os.Stderr, "spillway: %s\n", line)
		}
	}
}
