package runbooks

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/app"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/operation"
)

// commandFixture runs `runbook run` in a temporary directory, against a management API that rejects every request.
type commandFixture struct {
	t     *testing.T
	flags app.ConnectionFlags
}

func newCommandFixture(t *testing.T) commandFixture {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	t.Cleanup(server.Close)
	t.Chdir(t.TempDir())
	url := "amqp://user:password@" + server.Listener.Addr().String()
	return commandFixture{t, app.ConnectionFlags{URL: url, API: server.URL, StateDirectory: t.TempDir(), IgnoreUserConfig: true}}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f commandFixture) runCommand(expectedExitCode int, args ...string) (*Result, error) {
	f.t.Helper()
	call, err := operation.ParseCall(ListOperations(), append([]string{"runbook", "run"}, args...))
	requireNoError(f.t, err)
	output, err := call.Run(f.t.Context(), app.NewEnv(f.flags))
	if exitCode := operation.ExitCode(err); exitCode != expectedExitCode {
		f.t.Fatalf("%v: exit code %d (%v), expected %d", args, exitCode, err, expectedExitCode)
	}
	result, _ := output.(*Result)
	return result, err
}

// saveProgramPlan saves plan.json for a runbook that appends one byte to "executions", then fails unless "ready" exists.
func (f commandFixture) saveProgramPlan() {
	const source = "steps:\n  - run: [sh, -c, 'printf x >> executions']\n  - run: [test, -e, ready]\n"
	requireNoError(f.t, os.WriteFile("book.yaml", []byte(source), 0o600))
	f.startRun(operation.ExitOK, "book.yaml", "--dry-run", "--save-plan", "plan.json")
}

// startRun returns the run ID.
func (f commandFixture) startRun(expectedExitCode int, args ...string) string {
	f.t.Helper()
	result, _ := f.runCommand(expectedExitCode, args...)
	return result.ID
}

func (f commandFixture) assertExecutedOnce() {
	f.t.Helper()
	executions, err := os.ReadFile("executions")
	if err != nil || len(executions) != 1 {
		f.t.Errorf("the program ran %d times (%v), expected 1", len(executions), err)
	}
}

func TestResumeRefusesProgramsClaimedByAnotherRun(t *testing.T) {
	f := newCommandFixture(t)
	f.saveProgramPlan()
	f.startRun(operation.ExitIncomplete, "--plan", "plan.json", "--yes")
	refusedID := f.startRun(operation.ExitRefused, "--plan", "plan.json", "--yes")
	_, err := f.runCommand(operation.ExitRefused, "--resume", refusedID, "--yes")
	if refusal, _ := errors.AsType[*action.RefusalError](err); refusal.Guard != action.GuardSavedPlan {
		t.Errorf("guard %s, expected %s", refusal.Guard, action.GuardSavedPlan)
	}
	f.assertExecutedOnce()
}

func TestResumeOfUnconfirmedRunClaimsPlan(t *testing.T) {
	f := newCommandFixture(t)
	f.saveProgramPlan()
	requireNoError(t, os.WriteFile("ready", nil, 0o600))
	id := f.startRun(operation.ExitRefused, "--plan", "plan.json")
	f.startRun(operation.ExitOK, "--resume", id, "--yes")
	f.startRun(operation.ExitRefused, "--plan", "plan.json", "--yes")
	f.assertExecutedOnce()
}

func TestResumeKeepsVersion1Claim(t *testing.T) {
	f := newCommandFixture(t)
	f.saveProgramPlan()
	id := f.startRun(operation.ExitIncomplete, "--plan", "plan.json", "--yes")
	// Version 1 named the claim file with a random ID instead of the run ID.
	claims, err := filepath.Glob(filepath.Join(f.flags.StateDirectory, "plans", "*", id+".json"))
	if err != nil || len(claims) != 1 {
		t.Fatalf("claim files %v (%v), expected 1", claims, err)
	}
	requireNoError(t, os.Rename(claims[0], filepath.Join(filepath.Dir(claims[0]), audit.NewID()+".json")))
	requireNoError(t, os.WriteFile("ready", nil, 0o600))
	f.startRun(operation.ExitOK, "--resume", id, "--yes")
	f.assertExecutedOnce()
}

func TestRenamedParamErrorNamesNewParam(t *testing.T) {
	f := newCommandFixture(t)
	for _, name := range []string{"poison", "slow", "stalled", "surge"} {
		_, err := f.runCommand(operation.ExitUsage, name, "--set", "queue=q", "--set", "patience=1m")
		usageErr, _ := errors.AsType[app.UsageError](err)
		paramErr, isParamErr := errors.AsType[*unknownParamError](usageErr.Err)
		if !isParamErr || paramErr.newName != "timeout" {
			t.Errorf("%s: error %v, expected the new name timeout", name, err)
		}
	}
}

// version1Digests are the digests in the plans that version 1 saved.
var version1Digests = map[string]string{
	"poison":           "6eb4d643a9ff98ddaec8cc5809aa1c4337e87465ee8fd398494843780a14810b",
	"replay-after-fix": "ffa1dc79ed370efaabdc9822d23654b2751be10ad88ae4e342972167f6a8afd5",
	"slow":             "d39753184201eec284392fe4399ba346239282a98b469c646c4f64c39e359375",
	"stalled":          "4788b45189f37ed2c13aca8b99f9fb7e77013bc5ac546aa6d985c0959d23b7a3",
	"surge":            "fd5b2c7412f5342d4aa1040efa178b383b63ca35715fa75c102d813b1b58b7b2",
	"triage":           "34fc826fc494d4cfbfb3ca737e896fd94ff836ec4ddaa541010497504145df6a",
}

func TestVersion1PlanOfBuiltInRunbookStartsAndResumes(t *testing.T) {
	f := newCommandFixture(t)
	for name, digest := range version1Digests {
		assignments := []string{"queue=q"}
		if slices.Contains([]string{"poison", "slow", "stalled", "surge"}, name) {
			assignments = append(assignments, "patience=1m")
		}
		plan := action.Plan{Action: "runbook run", Digest: digest, Request: map[string][]string{"runbook": {name}, "set": assignments}}
		requireNoError(t, plan.Save(name+".json", audit.Identity{}))
		// The run starts, and its first step fails on the management API.
		id := f.startRun(operation.ExitError, "--plan", name+".json", "--yes")
		if resumedID := f.startRun(operation.ExitError, "--resume", id, "--yes"); resumedID != id {
			t.Errorf("%s: resumed run %s, expected %s", name, resumedID, id)
		}
		plan.Digest = computeDigest([]byte("other text"))
		plan.Request["set"] = assignments[:1]
		requireNoError(t, plan.Save(name+"-changed.json", audit.Identity{}))
		if result, _ := f.runCommand(operation.ExitRefused, "--plan", name+"-changed.json", "--yes"); result != nil {
			t.Errorf("%s: a run started with a different digest", name)
		}
	}
}

func TestNestedVersion1ParamIsAcceptedOnlyInStoredRun(t *testing.T) {
	f := newCommandFixture(t)
	const source = "steps:\n  - runbook run: {runbook: slow, set: {queue: q, patience: 1m}}\n"
	requireNoError(t, os.WriteFile("book.yaml", []byte(source), 0o600))
	if _, err := Load("book.yaml"); err == nil {
		t.Error("Load accepted the version 1 parameter name")
	}
	state := runState{Version: stateVersion, ID: "stored", Name: "book.yaml", Text: source, Vhost: "/", Finished: map[string]*StepResult{}}
	requireNoError(t, state.saveState(f.flags.StateDirectory))
	result, err := f.runCommand(operation.ExitError, "--resume", state.ID, "--yes")
	if result == nil || result.Steps[0].Step != "1/look" {
		t.Errorf("result %+v (%v), expected the first nested step", result, err)
	}
}
