package tui

import (
	"fmt"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
)

func TestConsumersViewKicksSelectedConnectionAfterOrderChanges(t *testing.T) {
	buildSnapshot := func(ackRates ...float64) *diagnose.Snapshot {
		snapshot := buildIdleSnapshot(map[string]int64{"orders": 0})
		for index, ackRate := range ackRates {
			consumer := diagnose.Consumer{Connection: fmt.Sprint("address-", index), Label: "replica\x1b[2J", Unacked: new(int64(1)), AckRate: &ackRate}
			snapshot.Queues[0].ConsumerDetails = append(snapshot.Queues[0].ConsumerDetails, consumer)
		}
		return snapshot
	}
	m := newTestModel(t, buildSnapshot(9, 1, 5), 80, 24)
	m.state.requiresReason = true // The key then opens a form, and starts no task.
	m.pressKeys(t, "o j")
	m.state.frame = classifySnapshot(&diagnosis.Monitor{}, buildSnapshot(2, 3, 8))
	m.Update(tickMsg{})
	m.pressKeys(t, "K")
	assertFormArgv(t, m, "kick", "orders", "--connection", "address-2")

	m.state.frame = classifySnapshot(&diagnosis.Monitor{}, buildSnapshot())
	m.pressKeys(t, "esc j K")
	if _, isConsumersView := m.currentView().(*consumersView); !isConsumersView {
		t.Errorf("current view is %T after K without consumers, expected the consumers view", m.currentView())
	}
}
