package jobs

import (
	"os"
	"slices"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
)

func readVersion1Event(t *testing.T, actionID string) *audit.Event {
	t.Helper()
	log := &audit.Log{Dir: t.TempDir()}
	if err := os.CopyFS(log.Dir, os.DirFS("../../../e2e/testdata/v1/state")); err != nil {
		t.Fatal(err)
	}
	timeline, err := audit.ReadTimeline(log.Store())
	if err != nil {
		t.Fatal(err)
	}
	event, err := timeline.FindEvent(actionID)
	if err != nil {
		t.Fatal(err)
	}
	return event
}

func TestVersion1PlansHaveTypedResources(t *testing.T) {
	for actionID, expected := range map[string]audit.Resource{
		"hwabaflfzn": newShovelResource("hwabaflfzn"),
		"nhvwejqbkt": {Kind: audit.ResourceHoldingQueue, Name: "spillway.park.orders.nhvwejqbkt"},
	} {
		target, err := loadUndoTarget(readVersion1Event(t, actionID))
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(target.plan.CreatedResources, []audit.Resource{expected}) {
			t.Errorf("action %s: resources = %#v, expected %#v", actionID, target.plan.CreatedResources, expected)
		}
	}
}

func TestVersion1RefusalHasGuard(t *testing.T) {
	event := readVersion1Event(t, "2ofzp2ct7c")
	if event.Guard != action.GuardDestination || event.Summary != "forward 0 messages from inbox to nowhere" {
		t.Errorf("event = %+v", event)
	}
}

func TestReconstructPlanReversesOnlyOwnHoldingQueue(t *testing.T) {
	plan := reconstructPlan("own", []RemainingResource{
		{ID: "own", Queue: "orders", What: audit.Resource{Kind: audit.ResourceHoldingQueue, Name: "spillway.park.orders.own"}},
		{ID: "own", What: newShovelResource("own")},
		{ID: "other", What: audit.Resource{Kind: audit.ResourceHoldingQueue, Name: "spillway.park.orders.other"}},
	})
	expected := []string{"forward", "spillway.park.orders.own", "--to", "orders"}
	if len(plan.CreatedResources) != 2 || len(plan.Undo) != 1 || !slices.Equal(plan.Undo[0], expected) {
		t.Errorf("plan = %+v", plan)
	}
}

func TestMergeOutcomesAddsCounts(t *testing.T) {
	total := mergeOutcomes(&action.Outcome{Moved: 1, Remaining: new(int64(2))}, &action.Outcome{Moved: 3, Remaining: new(int64(4)), Reconciled: new(true)})
	if total.Moved != 4 || *total.Remaining != 6 || total.Reconciled != nil {
		t.Errorf("total = %+v", total)
	}
}
