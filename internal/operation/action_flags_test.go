package operation

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
)

// savePlanOfCall writes the plan of the call in line to a temporary file, and returns its path.
func savePlanOfCall(t *testing.T, line string) string {
	t.Helper()
	call, _ := parseFakeCall(t, line)
	path := filepath.Join(t.TempDir(), "plan.json")
	plan := &action.Plan{Action: call.Name(), Request: call.collectPlanFlags()}
	if err := plan.Save(path, audit.Identity{Actor: "tester"}); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPlanFlagsOmitExecutionFlagsAndPasswords(t *testing.T) {
	call, _ := parseFakeCall(t, "queue orders --to-url amqp://user:hunter2@localhost --dry-run --timeout 1m")
	assertEqual(t, "flags", call.collectPlanFlags(), map[string][]string{"queue": {"orders"}, "to-url": {"amqp://user@localhost"}})
}

func TestSavedPlanSetsMissingFlagsAndDetectsDeviation(t *testing.T) {
	path := savePlanOfCall(t, "queue move orders a b --limit 10")
	for _, c := range []struct {
		arguments        string
		expectedLimit    int64
		expectsDeviation bool
	}{
		{"", 10, false},
		{"orders --yes", 10, false},
		{"--limit 5", 5, false},
		{"payments", 10, true},
		{"--allow no-consumers", 10, true},
	} {
		call, request := parseFakeCall(t, "queue move "+c.arguments)
		assertEqual(t, "error of Set", call.Set("plan", path), nil)
		assertEqual(t, "error", request.ApplySavedPlanFlags(call), nil)
		assertEqual(t, "destinations", request.destinations, []string{"a", "b"})
		assertEqual(t, "limit", request.limit, c.expectedLimit)
		assertEqual(t, "deviation of "+c.arguments, request.SavedPlanMismatch() != "", c.expectsDeviation)
	}
}

func TestSavedPlanOfAnotherActionIsRefused(t *testing.T) {
	call, request := parseFakeCall(t, "queue orders")
	assertEqual(t, "error of Set", call.Set("plan", savePlanOfCall(t, "queue move orders a")), nil)
	refusal, isRefusal := errors.AsType[*action.RefusalError](request.ApplySavedPlanFlags(call))
	if !isRefusal || refusal.Guard != action.GuardSavedPlan {
		t.Errorf("refusal is %v, expected guard %s", refusal, action.GuardSavedPlan)
	}
}

func TestPropagateFlagsKeepsInnerValuesAndAppendsAllow(t *testing.T) {
	outer, _ := parseFakeCall(t, "queue a --reason outer --incident INC-1 --allow no-consumers")
	inner, request := parseFakeCall(t, "queue b --reason inner --allow bounces")
	assertEqual(t, "error", outer.PropagateFlags(inner, "reason", "incident", "allow", "undefined"), nil)
	assertEqual(t, "reason and incident", []string{request.Reason, request.Incident}, []string{"inner", "INC-1"})
	assertEqual(t, "allow", request.Allow, []string{"bounces", "no-consumers"})
}

func TestPropagateConsentPrefersDryRunToYes(t *testing.T) {
	for flags, expected := range map[string][]bool{"--dry-run --yes": {true, false}, "--yes": {false, true}, "": {false, false}} {
		outer, _ := parseFakeCall(t, "queue a "+flags)
		inner, request := parseFakeCall(t, "queue b --dry-run=false")
		assertEqual(t, "error", (&Invocation{Call: outer}).PropagateConsent(inner), nil)
		assertEqual(t, "dry-run and yes after "+flags, []bool{request.DryRun, request.Yes}, expected)
	}
}
