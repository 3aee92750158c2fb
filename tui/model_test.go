package tui

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"github.com/muesli/termenv"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/observe"
)

// loadDemoSnapshot returns the last snapshot of the demo recording, with queues added until it has queueCount.
func loadDemoSnapshot(t testing.TB, queueCount int) *diagnose.Snapshot {
	file, err := os.Open("../internal/demo/incident.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	recording, err := observe.ReadRecording(file)
	if err != nil {
		t.Fatal(err)
	}
	snapshot := recording.SnapshotAt(recording.Len() - 1)
	recordedCount := len(snapshot.Queues)
	prefixes := []string{"queue-", "订单队列", strings.Repeat("long.", 45), "esc\x1b[2J\n"}
	const maxQueuesWithHistory, holdingInterval = 100, 10
	for i := 0; len(snapshot.Queues) < queueCount; i++ {
		queue := diagnose.Queue{Ready: new(int64(0)), CurrentRates: &diagnose.CurrentRates{}}
		if i < maxQueuesWithHistory {
			queue = snapshot.Queues[i%recordedCount]
		}
		queue.Name = fmt.Sprint(prefixes[i%len(prefixes)], i)
		if i%holdingInterval == holdingInterval-1 {
			queue.Name = messages.BuildHoldingPrefix(snapshot.Queues[len(snapshot.Queues)-1].Name) + "id"
		}
		snapshot.Queues = append(snapshot.Queues, queue)
	}
	return snapshot
}

func newTestModel(t testing.TB, snapshot *diagnose.Snapshot, width, height int) *model {
	lipgloss.SetColorProfile(termenv.ANSI256)
	m := newModel(t.Context(), Options{})
	m.state.frame, m.state.fetchedAt = classifySnapshot(&diagnosis.Monitor{}, snapshot), time.Now()
	m.Update(tea.WindowSizeMsg{Width: width, Height: height})
	return m
}

var specialKeys = map[string]tea.KeyType{
	"enter": tea.KeyEnter, "esc": tea.KeyEsc, "tab": tea.KeyTab, "space": tea.KeySpace, "ctrl+o": tea.KeyCtrlO, "ctrl+n": tea.KeyCtrlN,
}

// pressKey sends key to the model and returns the rendered screen.
func (m *model) pressKey(key string) string {
	msg := tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune(key)}
	if keyType, isSpecial := specialKeys[key]; isSpecial {
		msg = tea.KeyMsg{Type: keyType}
	}
	m.Update(msg)
	return m.View()
}

func assertScreenFits(t *testing.T, screen string, width, height int) {
	t.Helper()
	lines := strings.Split(screen, "\n")
	if len(lines) != height {
		t.Fatalf("screen has %d lines, expected %d:\n%s", len(lines), height, ansi.Strip(screen))
	}
	if strings.Contains(screen, "\x1b[2J") {
		t.Fatalf("screen contains the escape sequence of a queue name:\n%s", ansi.Strip(screen))
	}
	for _, line := range lines {
		if ansi.StringWidth(line) > width {
			t.Fatalf("line is wider than %d cells: %s", width, ansi.Strip(line))
		}
	}
}

func TestViewsFitTerminalSize(t *testing.T) {
	snapshot := loadDemoSnapshot(t, 40)
	for _, size := range [][2]int{{80, 24}, {200, 60}, {40, 10}, {41, 11}, {139, 29}, {140, 30}, {300, 12}, {45, 100}} {
		t.Run(fmt.Sprintf("%dx%d", size[0], size[1]), func(t *testing.T) {
			m := newTestModel(t, snapshot, size[0], size[1])
			for range 12 {
				for key := range strings.FieldsSeq("j enter j j tab tab tab tab t o j esc ? esc r tab esc a j esc esc s / z esc H H") {
					assertScreenFits(t, m.pressKey(key), size[0], size[1])
				}
			}
		})
	}
}

func TestOverviewKeepsSelectedQueueWhenOrderChanges(t *testing.T) {
	snapshot := loadDemoSnapshot(t, 5)
	m := newTestModel(t, snapshot, 80, 24)
	overview := m.currentView().(*overviewView)
	m.pressKey("j")
	expected := overview.selectedVerdict().Name
	m.pressKey("s")
	next := *snapshot
	next.Queues = append([]diagnose.Queue{{Name: "deepest", Ready: new(int64(1e9)), Consumers: new(int64(0))}}, snapshot.Queues...)
	m.state.frame = classifySnapshot(&diagnosis.Monitor{}, &next)
	if actual := overview.selectedVerdict().Name; actual != expected {
		t.Errorf("selected queue = %s, expected %s", actual, expected)
	}
	if actual := overview.rows[0].Name; actual != "deepest" {
		t.Errorf("first row = %s, expected deepest", actual)
	}
}

func TestOverviewFoldsSimilarQueues(t *testing.T) {
	snapshot := loadDemoSnapshot(t, 5)
	for i := range 300 {
		snapshot.Queues = append(snapshot.Queues, diagnose.Queue{Name: fmt.Sprint("amq.gen-", i), Ready: new(int64(0)), CurrentRates: &diagnose.CurrentRates{}})
	}
	m := newTestModel(t, snapshot, 80, 24)
	overview := m.currentView().(*overviewView)
	m.View()
	for range slices.IndexFunc(overview.rows, func(row *diagnose.Verdict) bool { return overview.groupsByRow[row].IsFolded() }) {
		m.pressKey("j")
	}
	for _, step := range []struct {
		key              string
		expectedRowCount int
	}{{"a", 6}, {"enter", 305}, {"j", 305}, {"z", 6}, {"/", 6}, {"gen-29", 11}} {
		assertScreenFits(t, m.pressKey(step.key), 80, 24)
		if len(overview.rows) != step.expectedRowCount || len(m.views) != 1 {
			t.Fatalf("after %q: %d rows and %d views, expected %d rows and 1 view", step.key, len(overview.rows), len(m.views), step.expectedRowCount)
		}
	}
}

func TestFindingsAppearInHeaderAndOwnView(t *testing.T) {
	m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
	m.state.findings = []diagnose.Finding{{Code: diagnose.Unroutable, Summary: "esc\x1b[2J", Evidence: []string{"amq.topic"}}}
	for _, step := range [][2]string{{"j", "unroutable"}, {"F", "amq.topic"}} {
		screen := m.pressKey(step[0])
		assertScreenFits(t, screen, 80, 24)
		if !strings.Contains(screen, step[1]) {
			t.Errorf("after %q the screen lacks %q:\n%s", step[0], step[1], screen)
		}
	}
}

func TestTimelineKeepsSelectedEventAfterReload(t *testing.T) {
	newEventsMsg := func(ids ...string) (msg eventsLoadedMsg) {
		for _, id := range ids {
			msg.events = append(msg.events, &audit.Event{ID: id})
		}
		return msg
	}
	m := newTestModel(t, loadDemoSnapshot(t, 1), 80, 24)
	m.Update(newEventsMsg("a", "b", "c"))
	timeline := &timelineView{viewContext: m.viewContext()}
	m.pushView(timeline)
	m.pressKey("j")
	m.Update(newEventsMsg("b", "c", "d", "e"))
	if actual := timeline.eventAt(timeline.cursor.index).ID; actual != "b" {
		t.Errorf("selected event = %s, expected b", actual)
	}
}

func TestModelDiscardsEventsOfReplacedPoller(t *testing.T) {
	m := newModel(t.Context(), Options{})
	m.poller = &poller{}
	event := pollFailedEvent{err: errors.New("poll failed")}
	m.Update(pollerMsg{&poller{}, event})
	if m.state.pollErr != nil {
		t.Errorf("pollErr = %v after an event of a replaced poller, expected nil", m.state.pollErr)
	}
	m.Update(pollerMsg{m.poller, event})
	if !errors.Is(m.state.pollErr, event.err) {
		t.Errorf("pollErr = %v, expected %v", m.state.pollErr, event.err)
	}
}

func TestReadOnlyContextDisablesActionKeys(t *testing.T) {
	for isReadOnly, expectedViewCount := range map[bool]int{true: 1, false: 2} {
		m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
		m.state.isReadOnly = isReadOnly
		m.pressKey("a")
		if len(m.views) != expectedViewCount {
			t.Errorf("isReadOnly=%t: %d views are open, expected %d", isReadOnly, len(m.views), expectedViewCount)
		}
	}
}

// BenchmarkFrame measures the time from a key press to the rendered frame, with 10,000 queues at 200×60.
func BenchmarkFrame(b *testing.B) {
	for name, keys := range map[string]string{"move": "j", "sort": "s", "filter": "/ q esc", "open": "enter esc", "unfold": "z"} {
		b.Run(name, func(b *testing.B) {
			m := newTestModel(b, loadDemoSnapshot(b, 10_000), 200, 60)
			var total, longest time.Duration
			presses := strings.Fields(strings.Repeat(keys+" ", 100))
			for _, key := range presses {
				start := time.Now()
				m.pressKey(key)
				elapsed := time.Since(start)
				total, longest = total+elapsed, max(longest, elapsed)
			}
			b.ReportMetric(total.Seconds()*1000/float64(len(presses)), "mean-ms")
			b.ReportMetric(longest.Seconds()*1000, "worst-ms")
		})
	}
}
