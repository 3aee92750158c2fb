package tui

import (
	"slices"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/audit"
)

func TestActionPresetsUseExistingFlags(t *testing.T) {
	for _, preset := range append(slices.Clone(actionPresets), runbookFilePreset) {
		call, err := parseCall(preset.buildArgv("orders"))
		if err != nil {
			t.Fatalf("preset %s: %v", preset.name, err)
		}
		for field := range strings.FieldsSeq(preset.fields) {
			if call.Flags.Lookup(field) == nil {
				t.Errorf("preset %s: command %s has no flag %s", preset.name, call.Name(), field)
			}
		}
	}
}

func TestActionMenuOpensRepublishForm(t *testing.T) {
	m := newTestModel(t, loadDemoSnapshot(t, 5), 80, 24)
	queueName := m.currentView().(*overviewView).selectedVerdict().Name
	m.pressKey("a")
	picker := m.currentView().(*pickerView)
	picker.cursor.index = slices.IndexFunc(picker.items, func(item pickerItem) bool { return item.name == "republish" })
	m.pressKey("enter")
	m.pressKey("50")
	form := m.currentView().(*formView)
	call, err := copyCall(form.baseCall, form.flagValues)
	if err != nil {
		t.Fatal(err)
	}
	if expected := []string{"republish", queueName, "--rate", "50"}; !slices.Equal(call.BuildArgv(), expected) {
		t.Errorf("argv = %q, expected %q", call.BuildArgv(), expected)
	}
}

func TestCanUndo(t *testing.T) {
	for _, test := range []struct {
		event    audit.Event
		expected bool
	}{
		{audit.Event{Action: "forward", Status: audit.Done}, true},
		{audit.Event{Action: "forward", Status: audit.Refused}, false},
		{audit.Event{Action: "forward", Status: audit.Done, UndoneBy: "id"}, false},
		{audit.Event{Action: "republish", Status: audit.Done}, false},
	} {
		test.event.Type = audit.ActionEvent
		if actual := canUndo(&test.event); actual != test.expected {
			t.Errorf("canUndo(%+v) = %t, expected %t", test.event, actual, test.expected)
		}
	}
}
