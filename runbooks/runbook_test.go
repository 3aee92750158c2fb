package runbooks

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/commands"
)

func TestAllBuiltInRunbooksLoad(t *testing.T) {
	for _, name := range listBuiltInNames() {
		if book, err := Load(name); err != nil || book.Name != name || book.Description == "" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestReadReportsErrorLocation(t *testing.T) {
	const diagnoseStep, runStep = "{id: d, diagnose: q}\n  - ", "{id: r, run: [date]}\n  - "
	// expected has the location of the error, or a name or value that it must contain. It is empty for a valid step.
	for _, test := range []struct{ step, expected string }{
		{`replya: {queue: q}`, `line 4, column 5:`},
		{`replay: {queue: q, limt: 5}`, `line 4, column 24:`},
		{`replay: {queue: '{{ qeue }}'}`, `line 4, column 21:`},
		{`replay: {queue: q, allow: [no-consumer]}`, `no-consumers`},
		{`replay: {queue: q, where: 'headers.a == '}`, `line 4, column 31:`},
		{`replay: {queue: q, where: 'hdrs.a == {{ queue }}'}`, `hdrs`},
		{`replay: {queue: q, where: '{{ queue }}'}`, `line 4, column 31:`},
		{`replay: {queue: q, yes: true}`, `line 4, column 24:`},
		{`replay: {limit: 5}`, `QUEUE`},
		{`forward: {queue: q}`, `--park`},
		{`{if: steps.later.moved > 0, kick: q}`, `"later"`},
		{"{id: canary, replay: q}\n  - confirm: '{{ steps.canary.movd }}'", `line 5, column 14:`},
		{diagnoseStep + "{if: 'steps.d.queues[0].stat == 1', kick: q}", `"state"`},
		{diagnoseStep + "{if: 'any(steps.d.queues, .redy > 1)', kick: q}", `"ready"`},
		{diagnoseStep + "{if: 'steps.d.queues.ready > 1', kick: q}", `[0].ready`},
		{"{id: w, wait: {queue: q, until: ready > 0}}\n  - {if: 'steps.w.ready > 1 && steps.w.ok', kick: q}", ``},
		{runStep + "confirm: '{{ steps.r.json.a.b }} {{ steps.r.stdout }}'", ``},
		{runStep + `confirm: '{{ steps["r"].stdot }}'`, `"stdout"`},
		{"confirm: '" + strings.Repeat("{{1}}", maxExpressionCount+1) + "'", `5,000`},
		{`{kick: q, scale: [q, 2]}`, `line 4, column 15:`},
		{`{kick: q, on_failure: ignore}`, `line 4, column 27:`},
		{`run: echo text`, `line 4, column 10:`},
		{`run: [bash, -eo, pipefail, -c, 'echo {{ queue }}']`, `line 4, column 36:`},
		{`run: ['{{ queue }}']`, `line 4, column 11:`},
		{`run: [sh, -c, 'echo "$1"', sh, '{{ queue }}']`, ``},
		{`Audit-Note: 'checked {{ queue }}'`, ``},
		{`Forward: {Queue: q, PARK: yes, dry_run: true}`, ``},
		{`wait: {queue: q, until: 'ready >= {{ queue }} + 1'}`, ``},
	} {
		_, err := Read("book.yaml", strings.NewReader("\ufeffparams:\r\n  queue: {}\r\nsteps:\r\n  - "+test.step+"\r\n"))
		if (err == nil) != (test.expected == "") || err != nil && !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%.100s: error %v, expected %q", test.step, err, test.expected)
		}
	}
}

func TestEveryStepOperationHasResultType(t *testing.T) {
	for _, operation := range listStepOperations() {
		if commands.ResultType(operation) == nil && operation.Name() != newRunOperation().Name() {
			t.Errorf("%s has no result type, so references to its result are not checked", operation.Name())
		}
	}
}

func TestLoadStateReadsVersion1Run(t *testing.T) {
	paths, _ := filepath.Glob("testdata/runs/*.json")
	s, err := loadState("testdata", strings.TrimSuffix(filepath.Base(paths[0]), ".json"))
	if err != nil {
		t.Fatal(err)
	}
	stored, _ := os.ReadFile("testdata/v1.yaml")
	book, err := Read(s.Name, strings.NewReader(s.Text))
	if err != nil || s.Text != string(stored) || len(book.steps) != 2 || s.Params["queue"] != "dlq" || s.Finished["1"].Status != "done" || s.Finished["2"] != nil {
		t.Errorf("%+v, %v", s, err)
	}
}
