package e2e

import (
	"encoding/json"
	"regexp"
	"slices"

	"github.com/spillway-mq/spillway/internal/action"
	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/commands/auditlog"
)

// actionResult is the subset of an action's JSON output that the data safety tests assert.
type actionResult struct {
	ID                 string `json:"id"`
	Guard              string `json:"guard"`
	Moved              int    `json:"moved"`
	PossibleDuplicates int    `json:"possible_duplicates"`
	// Reconciled is raw JSON, so that an absent field differs from null.
	Reconciled json.RawMessage `json:"reconciled"`
}

// scanResult is the subset of the JSON output of inspect that describes the extent of the scan.
type scanResult struct {
	Scanned  int   `json:"scanned"`
	Complete *bool `json:"complete"`
}

// duplicateWarning matches the text with which a scan reports possible duplicates.
var duplicateWarning = regexp.MustCompile(`(?i)duplicat|twice`)

// scanCommands maps each kind of scan to arguments that read from the queue "source".
var scanCommands = map[string][]string{
	"inspect": {"inspect", "source"},
	"peek":    {"peek", "source", "--limit", "1"},
	"dry run": {"forward", "source", "--park", "--dry-run", "--where", "body.n >= 0"},
}

// startAction starts an action with --yes and JSON output.
func (u *testClient) startAction(args ...string) *process {
	u.T.Helper()
	return u.startCLI(slices.Concat(args, []string{"--yes", "-o", "json"})...)
}

// waitForResult waits for an action to exit with one of exitCodes, and decodes its output.
func (p *process) waitForResult(exitCodes ...int) actionResult {
	p.user.T.Helper()
	return decodeJSON[actionResult](p.assertExitCode(exitCodes...))
}

// runRefused runs an action with JSON output, and fails the test unless it exits 4 with guard among those that refused it.
func (u *testClient) runRefused(guard string, args ...string) *process {
	u.T.Helper()
	command := u.runCLI(4, slices.Concat(args, []string{"-o", "json"})...)
	outcome := decodeJSON[action.Outcome](command)
	isRefusal := func(result action.GuardResult) bool { return result.Guard == guard && result.Status == "refused" }
	isFirstRefusal := outcome.Guard != nil && *outcome.Guard == guard
	if !isFirstRefusal && (outcome.Plan == nil || !slices.ContainsFunc(outcome.Plan.Guards, isRefusal)) {
		u.T.Fatalf("expected a refusal by guard %q: %s", guard, command)
	}
	return command
}

// assertOutputMatches fails the test unless stdout or stderr matches each regular expression, ignoring case.
func (p *process) assertOutputMatches(patterns ...string) *process {
	p.user.T.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?i)" + pattern).MatchString(p.combinedOutput()) {
			p.user.T.Fatalf("the output does not match %q: %s", pattern, p)
		}
	}
	return p
}

// listAuditEvents returns the result of audit list with flags.
func (u *testClient) listAuditEvents(flags ...string) []*audit.Event {
	u.T.Helper()
	return decodeJSON[auditlog.AuditList](u.runCLI(0, append([]string{"audit", "list", "-o", "json"}, flags...)...)).Actions
}

func (p *process) exitCode() int { return p.ProcessState.ExitCode() }

func (p *process) combinedOutput() string { return p.stdout.String() + p.stderr.String() }
