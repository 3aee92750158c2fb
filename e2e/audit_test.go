package e2e

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/commands/auditlog"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestAuditLogVerifiesAfterWritersAreKilled(t *testing.T) {
	t.Parallel()
	u := newOfflineClient(t)
	var wg sync.WaitGroup
	var finished sync.Map
	for writer := range 8 {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(writer)))
			typicalDuration := 50 * time.Millisecond
			for i := range 25 {
				note := fmt.Sprintf("note-%d-%d %s", writer, i, strings.Repeat("x", random.IntN(60000)))
				cmd, startTime := u.newCommand(binary, "audit", "note", note), time.Now()
				if cmd.Start() != nil {
					continue
				}
				kill := time.AfterFunc(time.Duration(float64(typicalDuration)*(0.3+random.Float64())), func() { _ = cmd.Process.Kill() })
				if i%5 == 0 {
					kill.Stop()
				}
				if cmd.Wait() == nil {
					typicalDuration = time.Since(startTime)
					finished.Store(strings.Fields(note)[0]+" ", true)
				}
				kill.Stop()
			}
		})
	}
	wg.Wait()
	u.runCLI(0, "audit", "verify")
	listed := u.runCLI(0, "audit", "list", "-o", "json")
	finished.Range(func(note, _ any) bool { listed.assertOutputContains(note.(string)); return true })
}

func TestAuditReportMergesTwoExports(t *testing.T) {
	u := newTestClient(t)
	u.CreateDeadLetters("classic", 20)
	ana, ben := u.newClientOnOtherHost("ana"), u.newClientOnOtherHost("ben").withEnv("SPILLWAY_CONFIG="+u.resolvePath("ben.yaml"))
	const specialCharacters = `=HYPERLINK("x") <script>alert(1)</script> | b`
	ana.withConfigContext("audit_command: [sh, -c, 'cat >> shipped; sleep 5']", "").runAction(0, "replay", "dlq", "--limit", "5", allowNoConsumers,
		"--incident", "INC-7", "--reason", specialCharacters)
	parked := ben.runAction(0, "forward", "dlq", "--park", "--incident", "INC-7")
	ben.runAction(4, "forward", "dlq", "--to", "nowhere", "--incident", "INC-7")
	ben.runCLI(0, "audit", "note", "rolled back", "--incident", "INC-7")
	ben.runCLI(0, "audit", "note", "unrelated")
	brokertest.WaitUntil(t, "both records shipped", func() bool { return strings.Count(u.readFile("shipped"), "INC-7") == 2 })
	ana.runCLI(0, "audit", "export", "--incident", "INC-7", "--file", "ana.zip")
	ben.runCLI(0, "audit", "export", "--incident", "INC-7", "--file", "ben.zip")
	ben.runCLI(1, "audit", "report", "--incident", "INC-8").assertOutputContains("INC-7")

	reviewer := newOfflineClient(t)
	review := func(args ...string) *process {
		return reviewer.runCLI(0, append(append([]string{"audit"}, args...), "--from", u.resolvePath("ana.zip"), "--from", u.resolvePath("ben.zip"),
			"--from", u.resolvePath("ben.zip"))...)
	}
	review("verify")
	review("find", "12").assertOutputContains("ben", parked.ID)
	for filter, n := range map[string]int{"--since=1h": 4, "--until=1h": 0, "--actor=ANA": 1, "--queue=wor*": 1} {
		assertEqual(t, filter, len(decodeJSON[auditlog.AuditList](review("list", filter, "-o", "json")).Actions), n)
	}
	for _, format := range []string{"md", "html"} {
		if p := review("report", "--incident", "INC-7", "-o", format).assertOutputContains("rolled back", "spillway.park.dlq", "refused", "ana",
			"claimed"); strings.Contains(p.stdout.String(), "<script") {
			t.Errorf("a reason became markup in %s", format)
		}
	}
	rows, err := csv.NewReader(strings.NewReader(review("report", "-o", "csv").stdout.String())).ReadAll()
	brokertest.RequireNoError(t, err)
	assertEqual(t, "the reason in CSV", rows[1][12], "'"+specialCharacters)
}
