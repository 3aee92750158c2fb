package tui

import (
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/messages"
)

func TestCopyKeyCopiesSelectedCommand(t *testing.T) {
	m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
	var copied []string
	m.writeClipboard = func(command string) { copied = append(copied, command) }
	verdict := m.state.verdicts[0]
	verdict.Advice = []diagnose.Advice{{Command: "first", Argv: []string{"doctor"}}, {Command: "second", Argv: []string{"doctor"}}}
	m.pressKeys(t, "C enter j C")
	m.openTask(&task{call: mustParseCall(t, "doctor"), command: "third", isDone: true})
	m.pressKeys(t, "C")
	if expected := []string{"first", "second", "third"}; !slices.Equal(copied, expected) || !strings.Contains(m.currentNotice(), "third") {
		t.Errorf("copied %q with notice %q, expected %q and a notice of the last", copied, m.currentNotice(), expected)
	}
}

func TestCauseAndFirstAdviceAreVisibleAt80x24(t *testing.T) {
	for _, cause := range diagnose.Causes {
		m := newTestModel(t, loadDemoSnapshot(t, 200), 80, 24)
		verdict := m.state.verdicts[0]
		observation := m.state.queues[verdict.Key()]
		verdict.Name, verdict.Cause, verdict.Summary = strings.Repeat("long.", 50), cause, strings.Repeat("summary ", 40)
		verdict.Advice = []diagnose.Advice{{Why: "rationale " + strings.Repeat("detail ", 70), Argv: []string{"doctor"}}}
		m.state.queues[verdict.Key()] = observation
		m.currentView().(*overviewView).isUnfolded = true
		overviewScreen, queueScreen := ansi.Strip(m.View()), ansi.Strip(m.pressKey("enter"))
		firstRow := strings.Split(overviewScreen, "\n")[3]
		if !strings.Contains(firstRow, formatCause(cause)) {
			t.Errorf("row %q lacks the cause %s", firstRow, cause)
		}
		for _, screen := range []string{overviewScreen, queueScreen} {
			if !strings.Contains(screen, formatCause(cause)) || !strings.Contains(screen, "rationale") || !strings.Contains(screen, "spillway doctor") {
				t.Fatalf("the screen lacks the cause %s or the advice:\n%s", cause, screen)
			}
		}
	}
}

func TestOverviewNestsHoldingQueuesUnderSource(t *testing.T) {
	longName := strings.Repeat("x", 250)
	m := newTestModel(t, buildIdleSnapshot(map[string]int64{
		"orders": 0, "spillway.park.orders.id1": 30, "spillway.park.orders.id2": 12, "orders.eu": 0, "spillway.park.orders.eu.id3": 5,
		longName: 0, messages.BuildHoldingPrefix(longName) + "id4": 7, "spillway.park.deleted.id5": 1,
	}), 80, 24)
	overview := m.currentView().(*overviewView)
	assertNestedDepths := func(source string, expected ...int64) {
		t.Helper()
		var depths []int64
		for _, row := range overview.rows[slices.IndexFunc(overview.rows, func(row *diagnose.Verdict) bool { return row.Name == source })+1:] {
			if !strings.HasPrefix(overview.formatName(row), holdingRowPrefix) {
				break
			}
			depths = append(depths, *row.Depth())
		}
		slices.Sort(depths)
		if !slices.Equal(depths, expected) {
			t.Errorf("depths under %s = %d, expected %d:\n%s", source, depths, expected, ansi.Strip(m.View()))
		}
	}
	m.pressKeys(t, "H")
	assertNestedDepths("orders", 42)
	assertNestedDepths("orders.eu", 5)
	assertNestedDepths(longName, 7)
	m.pressKeys(t, "z")
	assertNestedDepths("orders", 12, 30)
	if len(overview.rows) != 8 {
		t.Errorf("%d rows are listed when unfolded, expected 8", len(overview.rows))
	}
}
