package tui

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"

	"github.com/spillway-mq/spillway/internal/action"
)

type countingResult struct{ printCount int }

func (r *countingResult) Print(w io.Writer) {
	r.printCount++
	fmt.Fprintln(w, "result")
}

func TestTaskPrintsResultOnce(t *testing.T) {
	call, err := parseCall([]string{"replay", "dlq"})
	if err != nil {
		t.Fatal(err)
	}
	result := &countingResult{}
	replay := &task{call: call, result: result}
	replay.storeOutput(result, nil)
	replay.appendResult()
	if result.printCount != 1 {
		t.Errorf("printCount = %d, expected 1", result.printCount)
	}
	if !slices.Equal(replay.logLines, []string{"", "result"}) || !slices.Equal(replay.exitOutput, []string{"result"}) {
		t.Errorf("logLines = %q and exitOutput = %q, expected the result once in each", replay.logLines, replay.exitOutput)
	}
}

func TestRenderPlanMatchesPrintedPlanAndStylesRefusal(t *testing.T) {
	lipgloss.SetColorProfile(termenv.ANSI256)
	plan := &action.Plan{Summary: "replay 5 messages", Notes: []string{"a note"}}
	plan.RecordGuard(action.GuardFullDestination, "queue is full")
	var printed strings.Builder
	plan.Print(&printed)
	lines := renderPlan(plan)
	if actual := ansi.Strip(strings.Join(lines, "\n")) + "\n"; actual != printed.String() {
		t.Errorf("rendered plan:\n%sexpected:\n%s", actual, printed.String())
	}
	for i, row := range plan.BuildRows() {
		hasErrorStyle := strings.Contains(lines[i], errorStyle.Render(row.Label))
		if hasErrorStyle != (row.Kind == action.RowRefused) {
			t.Errorf("row %+v: hasErrorStyle = %t", row, hasErrorStyle)
		}
	}
}
