package action

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spillway-mq/spillway/internal/audit"
)

func TestLoadPlanReadsVersion1(t *testing.T) {
	plan, err := LoadPlan("testdata/v1.json")
	requireNoError(t, err)
	if plan.Action != "replay" || plan.Queue != "dlq" || *plan.Messages != 2 || !plan.HasDestination("q") {
		t.Errorf("plan = %+v", plan)
	}
	if !slices.Equal(plan.Request["allow"], []string{GuardNoConsumers}) {
		t.Errorf("request = %v", plan.Request)
	}
}

func TestLoadPlanRejectsInvalidFiles(t *testing.T) {
	for name, content := range map[string]string{
		"truncated":      `{"format":"spillway-plan"`,
		"other format":   `{"format":"other","version":1,"plan":{}}`,
		"newer version":  `{"format":"spillway-plan","version":2,"plan":{}}`,
		"negative count": `{"format":"spillway-plan","version":1,"plan":{"messages":-1}}`,
	} {
		path := filepath.Join(t.TempDir(), "plan.json")
		requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		if _, err := LoadPlan(path); err == nil {
			t.Errorf("%s: LoadPlan returned no error", name)
		}
	}
}

func saveTestPlan(t *testing.T, environment *Environment) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "plan.json")
	_, err := executeChange(t, environment, Options{DryRun: true, SavePlan: path}, &fakeChange{})
	requireNoError(t, err)
	return path
}

func loadTestPlan(t *testing.T, path string) *Plan {
	t.Helper()
	plan, err := LoadPlan(path)
	requireNoError(t, err)
	return plan
}

func TestSavedPlanQuotaSpansApplications(t *testing.T) {
	environment := newTestEnvironment(t)
	path := saveTestPlan(t, environment)
	for _, step := range []struct{ expectedLimit, movedCount int64 }{{10, 4}, {6, 6}} {
		saved := loadTestPlan(t, path)
		_, err := executeChange(t, environment, Options{Yes: true, SavedPlan: saved}, &fakeChange{movedCount: step.movedCount})
		requireNoError(t, err)
		if *saved.Messages != step.expectedLimit {
			t.Errorf("limit = %d, expected %d", *saved.Messages, step.expectedLimit)
		}
	}
	_, err := executeChange(t, environment, Options{Yes: true, SavedPlan: loadTestPlan(t, path)}, &fakeChange{})
	assertRefusedBy(t, err, GuardSavedPlan)
}

func TestSavedPlanRejectsOtherScope(t *testing.T) {
	environment := newTestEnvironment(t)
	path := saveTestPlan(t, environment)
	for _, modifyPlan := range []func(*Plan){
		func(plan *Plan) { plan.Cluster = "other" },
		func(plan *Plan) { plan.Vhost = "other" },
		func(plan *Plan) { plan.Queue = "other" },
	} {
		saved := loadTestPlan(t, path)
		modifyPlan(saved)
		_, err := executeChange(t, environment, Options{Yes: true, SavedPlan: saved}, &fakeChange{})
		assertRefusedBy(t, err, GuardSavedPlan)
	}
}

func TestSavedRunbookPlanAuthorizesOneRun(t *testing.T) {
	environment := newTestEnvironment(t)
	path := filepath.Join(t.TempDir(), "plan.json")
	requireNoError(t, (&Plan{Action: "run"}).Save(path, audit.Identity{Actor: "ben"}))
	firstRun := loadTestPlan(t, path)
	for _, step := range []struct {
		plan          *Plan
		expectedGuard string
	}{{firstRun, ""}, {firstRun, ""}, {loadTestPlan(t, path), GuardSavedPlan}} {
		job, ctx, _ := newTestJob(t, environment, Options{Yes: true, SavedPlan: step.plan})
		assertRefusedBy(t, job.Authorize(ctx), step.expectedGuard)
	}
}
