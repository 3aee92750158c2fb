package tui

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/operation"
)

func mustParseCall(t *testing.T, argv ...string) *operation.Call {
	t.Helper()
	call, err := parseCall(argv)
	if err != nil {
		t.Fatal(err)
	}
	return call
}

// pressKeys sends each of the space-separated keys, and checks that each screen fits the terminal.
func (m *model) pressKeys(t *testing.T, keys string) {
	t.Helper()
	for key := range strings.FieldsSeq(keys) {
		assertScreenFits(t, m.pressKey(key), m.width, m.height)
	}
}

// assertFormArgv checks the command line that the current view, which must be a form, would submit.
func assertFormArgv(t *testing.T, m *model, expected ...string) {
	t.Helper()
	form, isForm := m.currentView().(*formView)
	if !isForm {
		t.Fatalf("current view is %T, expected a form", m.currentView())
	}
	call, err := copyCall(form.baseCall, form.flagValues)
	if err != nil {
		t.Fatal(err)
	}
	if expectedArgv := mustParseCall(t, expected...).BuildArgv(); !slices.Equal(call.BuildArgv(), expectedArgv) {
		t.Errorf("argv = %q, expected %q", call.BuildArgv(), expectedArgv)
	}
}

// buildIdleSnapshot returns a snapshot of queues that have no consumers and no traffic.
func buildIdleSnapshot(readyCounts map[string]int64) *diagnose.Snapshot {
	now := time.Now()
	snapshot := &diagnose.Snapshot{At: now}
	for name, readyCount := range readyCounts {
		queue := diagnose.Queue{Name: name, Ready: &readyCount, CurrentRates: &diagnose.CurrentRates{}}
		if readyCount > 0 {
			queue.CurrentRates, queue.Samples = nil, []diagnose.Sample{{At: now.UnixMilli() - 5000, Ready: readyCount}, {At: now.UnixMilli(), Ready: readyCount}}
		}
		snapshot.Queues = append(snapshot.Queues, queue)
	}
	return snapshot
}
