package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/commands/messages"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

const nestedLoops = `let r = 1..900; all(r, all(r, all(r, all(r, # > 0))))`

func TestOversizedYAMLIsRejectedInBoundedMemory(t *testing.T) {
	t.Parallel()
	for _, content := range []string{strings.Repeat("[", 200_000), strings.Repeat("- ", 50_000)} {
		u := newOfflineClient(t)
		u.writeFile("config.yaml", content)
		for _, args := range [][]string{{"runbook", "check", u.writeFile("book.yaml", content)}, {"context", "list"}} {
			process := u.startCLI(args...)
			peakMiB := process.watchMemory()
			process.assertExitCode(1).assertOutputMatches(`\b64\b`)
			if peakMiB() > 500 {
				t.Errorf("%v used %.0f MiB", args, peakMiB())
			}
		}
	}
}

func TestUnboundedExpressionIsRejectedBeforeConnecting(t *testing.T) {
	t.Parallel()
	u := newOfflineClient(t)
	for _, args := range [][]string{{"peek", "q", "--where"}, {"inspect", "q", "--by"}, {"forward", "q", "--to", "a", "--to", "b", "--key"},
		{"wait", "q", "--until"}} {
		u.runCLI(2, append(args, nestedLoops)...).assertOutputContains(args[len(args)-1], "limit")
	}
	u.writeFile("book.yaml", "steps:\n  - {if: '"+nestedLoops+"', confirm: x}\n")
	u.runCLI(1, "runbook", "run", "book.yaml", "--yes").assertOutputContains("limit")
}

func TestRecursiveRunbookIsRejected(t *testing.T) {
	const recursionPattern = "itself|recurs|cycle"
	t.Parallel()
	u := newOfflineClient(t)
	writeRunbook := func(name, nested string) {
		u.writeFile(name, "params: {next: {default: dynamic.yaml}}\nsteps:\n"+strings.Repeat("  - {runbook run: "+nested+", on_failure: continue}\n", 10))
	}
	writeRunbook("self.yaml", "self.yaml")
	writeRunbook("a.yaml", "b.yaml")
	writeRunbook("b.yaml", "./a.yaml")
	writeRunbook("dynamic.yaml", "'{{ next }}'")
	writeRunbook("typo.yaml", "{runbook: triage, set: {qeue: q}}")
	u.runCLI(1, "runbook", "run", "self.yaml", "--yes").assertOutputMatches(`self\.yaml`, `line 3\b|:3\b`, recursionPattern)
	u.runCLI(1, "runbook", "check", "a.yaml").assertOutputMatches(recursionPattern)
	u.runCLI(1, "runbook", "check", "typo.yaml").assertOutputMatches(`line 3\b|:3\b`, "qeue", "queue")
	result := decodeJSON[runbooks.Result](u.runCLI(1, "runbook", "run", "dynamic.yaml", "--yes", "-o", "json").assertOutputMatches(`\b4\b`))
	assertEqual(t, "steps run", len(result.Steps), 5)
}

func TestExpressionFailuresAreReportedWithCount(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.DeclareQueue("destination", "classic")
	bodies := []string{`{"n": "1", "error": "S3 timeout\nat line 1"}`, `{"n": "one"}`, `{"n": "two"}`, `{}`}
	u.Publish("", "q", len(bodies), func(i int) amqp.Publishing { return amqp.Publishing{Body: []byte(bodies[i])} })
	for _, where := range []string{`body contains "S3"`, `split(body.error, "\n")[0] == "S3 timeout"`} {
		assertEqual(t, where, decodeJSON[messages.Inspection](u.runCLI(0, "inspect", "q", "--where", where, "-o", "json")).Matched, 1)
	}
	u.runCLI(1, "inspect", "q", "--by", "int(body.n)").assertOutputContains("--by", "2 of 4", "int(one)")
	u.runCLI(1, "wait", "q", "--until", "int(name) > 0", "--timeout", "1m").assertOutputContains("--until", "int(q)")
	u.startCLI("forward", "q", "--to", "destination", "--where", "size > 0 && ("+nestedLoops+")", "--yes").assertExitCode(1, 5).assertOutputContains("limit")
	u.WaitForReadyCount("q", 4)
	outcome := u.runAction(5, "forward", "q", "--to", "destination", "--where", "int(body.n) == 1")
	if outcome.Moved != 1 || !strings.Contains(*outcome.Error, "2 of 4") {
		t.Errorf("moved %d with error %q, expected 1 and 2 failures", outcome.Moved, *outcome.Error)
	}
	u.WaitForReadyCount("q", 3)
}

const secretRunbook = `params: {u: {}, key: {secret: true}, word: {}, queue: {}}
steps:
  - forward: {queue: '{{ queue }}', to: destination, to-url: '{{ u }}', limit: 2}
  - {id: echo, run: [sh, -c, 'echo "$@"; echo "$@" >&2', sh, '{{ u }}', '{{ key }}', 'redis://user:{{ word }}@host']}
  - audit note: 'moved to {{ u }} with {{ key }}'
  - run: [sh, -c, 'test -e resumable && test "$SPILLWAY_PARAM_KEY" = "it''s-$(echo private)"']
`

func TestRunbookPasswordsAreNotStoredAndAreRequiredAgain(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("q", "classic")
	u.DeclareQueue("destination", "classic")
	u.PublishNumbered("q", 5)
	u.writeFile("book.yaml", strings.Replace(secretRunbook, "limit: 2", "to-api: '"+u.API()+"', limit: 2", 1))
	secrets := []string{"--set", "u=" + u.URL(), "--set", "key=it's-private", "--set", "word=hunter2"}
	assertNoSecret := func(location, content string) {
		t.Helper()
		for _, secret := range []string{u.Password, "s-private", "hunter2"} {
			if strings.Contains(content, secret) {
				t.Errorf("%s contains %q", location, secret)
			}
		}
	}
	runWithSecrets := func(code int, args ...string) *process {
		t.Helper()
		p := u.runCLI(code, slices.Concat([]string{"runbook", "run", "-o", "json"}, args, secrets)...)
		assertNoSecret("the output", p.stdout.String()+p.stderr.String())
		return p
	}

	runWithSecrets(0, "book.yaml", "--set", "queue=q", "--dry-run", "--save-plan", "plan.json")
	assertNoSecret("the plan", u.readFile("plan.json"))
	u.runCLI(2, "runbook", "run", "--plan", "plan.json", "--yes").assertOutputContains("--set key=VALUE --set u=VALUE")
	u.runCLI(4, "runbook", "run", "--plan", "plan.json", "--yes", "--set", "u=amqp://other:hunter2@127.0.0.1:1/")
	stopped := decodeJSON[runbooks.Result](runWithSecrets(5, "book.yaml", "--set", "queue=q", "--yes"))
	u.writeFile("resumable", "")
	u.runCLI(2, "runbook", "run", "--resume", stopped.ID, "--yes").assertOutputContains("--set word=VALUE")
	assertEqual(t, "moved after the resume", decodeJSON[runbooks.Result](runWithSecrets(0, "--resume", stopped.ID, "--yes")).Moved, 2)
	u.writeFile("plan-book.yaml", "params: {password: {}}\nsteps:\n  - forward: {queue: q, park: true, where: 'headers.a == {{ password }}'}\n")
	u.runCLI(1, "runbook", "run", "plan-book.yaml", "--set", "password=hunter2", "--yes").assertOutputContains("secret")
	assertEqual(t, "moved by the plan", decodeJSON[runbooks.Result](runWithSecrets(0, "--plan", "plan.json", "--yes")).Moved, 2)

	brokertest.RequireNoError(t, filepath.WalkDir(u.resolvePath("state"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		assertNoSecret(path, string(content))
		return err
	}))
}
