package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
	"github.com/spillway-mq/spillway/internal/wait"
)

const (
	// barRefreshInterval redraws the progress bar 5 times per second.
	barRefreshInterval = 200 * time.Millisecond
	// refreshesPerLogLine gives one progress line every 3 seconds if stderr is not a terminal.
	refreshesPerLogLine = 15
	// barColumns is the width of the progress bar without its text.
	barColumns = 20
	// defaultTerminalColumns applies if the terminal width is unknown or less than barColumns.
	defaultTerminalColumns = 80
)

// startProgress shows the progress of job until the returned function is called: as a bar on a terminal, otherwise as lines.
func (c *console) startProgress(job *action.Job) func() {
	meter := action.NewProgressMeter(job)
	refreshCount := 0
	stop := wait.RunPeriodically(context.Background(), barRefreshInterval, func(context.Context) {
		refreshCount++
		fraction, line := meter.Read()
		if c.canDrawBar {
			c.drawBar(fraction, line)
		} else if refreshCount%refreshesPerLogLine == 0 {
			c.printNotice(line)
		}
	})
	return func() {
		stop()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.clearBar()
	}
}

func (c *console) drawBar(fraction float64, line string) {
	if fraction >= 0 {
		filledColumns := int(fraction * barColumns)
		line = strings.Repeat("█", filledColumns) + strings.Repeat("░", barColumns-filledColumns) + " " + line
	}
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	debuglog.IgnoreError("read terminal size", err)
	if err != nil || width < barColumns {
		width = defaultTerminalColumns
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isBarVisible = true
	fmt.Fprint(os.Stderr, "\r", ansi.Truncate(text.EscapeControlChars(line), width-1, "…"), ansi.EraseLineRight)
}

func (c *console) clearBar() {
	if c.isBarVisible {
		c.isBarVisible = false
		fmt.Fprint(os.Stderr, "\r", ansi.EraseLineRight)
	}
}
