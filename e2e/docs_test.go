package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/config"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/runbooks"
)

func readPage(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	brokertest.RequireNoError(t, err)
	return string(data)
}

var codeBlockPattern = regexp.MustCompile("(?s)```(sh|yaml)\n(.*?)```")

func TestCommandReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	assertEqual(t, "docs/commands.md; run `make docs`", readPage(t, "../docs/commands.md"), newOfflineClient(t).runCLI(0, "manual").stdout.String())
}

// Each documented command runs without a broker, where any exit code except 2 shows that its syntax is valid.
// Commands that name their own host or start a server are only parsed, with --help.
func TestDocumentedExamplesParse(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob("../docs/*.md")
	for _, path := range append(pages, "../README.md") {
		for _, block := range codeBlockPattern.FindAllStringSubmatch(readPage(t, path), -1) {
			u := newOfflineClient(t)
			if block[1] == "yaml" {
				_, err := config.Load(u.writeFile("config.yaml", block[2]), true)
				if strings.Contains(block[2], "steps:") {
					_, err = runbooks.Read(path, strings.NewReader(block[2]))
				}
				brokertest.RequireNoError(t, err)
				continue
			}
			for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", "")) {
				line, _, _ = strings.Cut(strings.TrimSpace(line), " #")
				if !strings.HasPrefix(line, "spillway ") {
					continue
				}
				if regexp.MustCompile(`^spillway (watch|demo|serve|completion)|example\.com`).MatchString(line) {
					line += " --help"
				}
				if p := u.startProgram("bash", "-c", line).assertExitCode(0, 1, 2); p.ProcessState.ExitCode() == 2 {
					t.Errorf("%s: %s", path, p)
				}
			}
		}
	}
}

func TestIncidentGuideCommandsSucceed(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders.dlq", "quorum")
	u.BindQueue("orders.dlq", "dlx", "fanout", "")
	u.DeclareQueue("orders", "quorum", deadLetterRoutes["named exchange"])
	u.PublishNumbered("orders", 60)
	u.RejectN("orders", 60)
	u.WaitForReadyCount("orders.dlq", 60)
	done := u.startConsumer("orders", 10, ackDelivery)
	script := "set -e\n"
	for _, block := range codeBlockPattern.FindAllStringSubmatch(readPage(t, "../docs/incident.md"), -1) {
		script += block[2]
	}
	u.runShell(0, script)
	var movedCounts []int64
	for _, event := range u.listAuditEvents() {
		if event.Action == "replay" {
			movedCounts = append(movedCounts, event.Moved)
		}
	}
	assertEqual(t, "moved by each replay", movedCounts, []int64{20, 40})
	u.runCLI(0, "audit", "verify")
	brokertest.WaitUntil(t, "all consumed", func() bool { return done.Load() == 60 })
	if !strings.Contains(u.readFile("INC-7.html"), "INC-7") {
		t.Error("INC-7.html does not contain the incident ID")
	}
}
