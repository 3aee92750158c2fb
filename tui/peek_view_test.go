package tui

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/commands/messages"
)

const testGroupFilter = `origin == "orders"`

// openTestMessages opens the list of a finished scan of queue, with one message for each of fingerprints.
func openTestMessages(m *model, queue, origin string, fingerprints ...string) *peekView {
	scan := queueScan{viewContext: m.viewContext(), key: diagnose.Key{Name: queue}, task: &task{isDone: true}}
	v := &peekView{queueScan: scan, where: testGroupFilter, list: messageList{isMarked: map[string]bool{}}}
	for _, fingerprint := range fingerprints {
		summary := messages.MessageSummary{Fingerprint: fingerprint, MessageID: "订单\x1b[2J", Origin: origin, BodyPreview: strings.Repeat("\x1b[2J", 50)}
		v.list.rows = append(v.list.rows, messageRow{summary, func() []string { return make([]string, 40) }})
	}
	m.pushView(v)
	return v
}

func TestMessageKeysSelectByFingerprint(t *testing.T) {
	for keys, expected := range map[string][]string{
		"j R":                     {"replay", "dlq", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"j space G space g P":     {"forward", "dlq", "--park", "--where", `fingerprint in ["b", "c"]`, "--limit", "2"},
		"space G space R":         {"replay", "dlq", "--where", `fingerprint in ["a", "c"]`, "--limit", "3"},
		"space space j R":         {"replay", "dlq", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"space j U R":             {"replay", "dlq", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"enter j l space esc g r": {"replay", "dlq", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"j X":                     {"quarantine", "dlq", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"j E body.n=max(1,2)":     {"replay", "dlq", "--edit", "body.n=max(1,2)", "--where", `fingerprint in ["b"]`, "--limit", "1"},
		"j r":                     {"replay", "dlq", "--where", testGroupFilter},
	} {
		t.Run(keys, func(t *testing.T) {
			m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
			openTestMessages(m, "dlq", "orders", "a", "b", "a", "c")
			m.pressKeys(t, keys)
			assertFormArgv(t, m, expected...)
		})
	}
}

func TestMessageListFitsTerminalSize(t *testing.T) {
	for _, size := range [][2]int{{40, 10}, {80, 24}, {200, 60}} {
		m := newTestModel(t, loadDemoSnapshot(t, 5), size[0], size[1])
		openTestMessages(m, strings.Repeat("long\x1b[2J", 30), "", strings.Fields(strings.Repeat("a b ", 200))...)
		m.pressKeys(t, "space G enter G esc k ? esc R esc")
	}
}

func TestMessageListReflectsFinishedAction(t *testing.T) {
	const where = `fingerprint in ["a", "b"]`
	for name, test := range map[string]struct {
		argv             []string
		movedCount       int64
		expectedRowCount int
	}{
		"all moved":      {[]string{"replay", "dlq", "--where", where}, 2, 1},
		"some moved":     {[]string{"replay", "dlq", "--where", where}, 1, 3},
		"another filter": {[]string{"replay", "dlq", "--where", testGroupFilter}, 2, 3},
		"only copied":    {[]string{"archive", "dlq", "--where", where}, 2, 3},
	} {
		m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
		v := openTestMessages(m, "dlq", "orders", "a", "b", "c")
		m.pressKeys(t, "space j space G")
		m.state.recordAction(&task{call: mustParseCall(t, test.argv...), result: &action.Outcome{Moved: test.movedCount}})
		m.pressKeys(t, "G")
		if len(v.list.rows) != test.expectedRowCount || v.isStale != (test.expectedRowCount == 3) || len(v.list.listMarkedRows()) > 0 {
			t.Errorf("%s: %d rows, isStale = %t, marks = %v; expected %d rows and no marks", name, len(v.list.rows), v.isStale, v.list.isMarked, test.expectedRowCount)
		}
	}
}

func TestHeldMessageWithoutOriginIsReplayedToSource(t *testing.T) {
	const holding = "spillway.park.orders.eu.id1"
	for origin, destinationFlags := range map[string][]string{"": {"--to", "orders.eu"}, "work": nil} {
		m := newTestModel(t, buildIdleSnapshot(map[string]int64{"orders.eu": 0, holding: 1}), 80, 24)
		openTestMessages(m, holding, origin, "a")
		m.pressKeys(t, "R")
		assertFormArgv(t, m, append([]string{"replay", holding, "--where", `fingerprint in ["a"]`, "--limit", "1"}, destinationFlags...)...)
	}
}

func TestLargestSelectionIsValidExpression(t *testing.T) {
	m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
	var fingerprints []string
	for index := range maxPeekLimit {
		fingerprints = append(fingerprints, fmt.Sprintf("%016x", index))
	}
	v := openTestMessages(m, "dlq", "orders", fingerprints...)
	for _, fingerprint := range fingerprints {
		v.list.isMarked[fingerprint] = true
	}
	m.pressKeys(t, "R")
	assertFormArgv(t, m, "replay", "dlq", "--where", `fingerprint in ["`+strings.Join(fingerprints, `", "`)+`"]`, "--limit", fmt.Sprint(maxPeekLimit))
}
