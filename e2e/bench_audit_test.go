package e2e

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/audit"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

var auditRecordCount = flag.Int("audit.records", 1_000_000, "number of records in the log of BenchmarkLongAuditLog")

const (
	// Generated actions are a minute apart, so `--since 24h` selects 1,440 of them.
	generatedActionInterval = time.Minute
	actionsPerIncident      = 50
	actionsPerAppend        = 2000
	// One generated action in actionsPerLedger has a ledger. With a million records, the ledgers list about 2 million messages.
	actionsPerLedger = 10
	// One ledger in ledgersPerLargeLedger has largeLedgerEntryCount entries, and the others smallLedgerEntryCount.
	ledgersPerLargeLedger = 500
	largeLedgerEntryCount = 10_000
	smallLedgerEntryCount = 20
)

// writeGeneratedLedger writes the ledger of the generated action at actionIndex, and returns its digest.
func writeGeneratedLedger(b *testing.B, log *audit.Log, actionID string, actionIndex int) string {
	entryCount := smallLedgerEntryCount
	if actionIndex%(actionsPerLedger*ledgersPerLargeLedger) == 0 {
		entryCount = largeLedgerEntryCount
	}
	ledger, err := log.CreateLedger(actionID)
	brokertest.RequireNoError(b, err)
	for i := range entryCount {
		messageID := fmt.Sprintf("order-%d-%d", actionIndex, i)
		ledger.Add(messageID, "", []byte(messageID), nil, "dlq", "work")
	}
	digest, err := ledger.Close()
	brokertest.RequireNoError(b, err)
	return digest
}

// appendGeneratedActions appends actionCount copies of the records of the last action in log, with their plan and curves.
func appendGeneratedActions(b *testing.B, log *audit.Log, actionCount int) {
	events, err := log.Store().ReadLatestEvents(1)
	brokertest.RequireNoError(b, err)
	templates, err := audit.LoadRecords(events...)
	brokertest.RequireNoError(b, err)
	startTime := time.Now().UTC().Add(-time.Duration(actionCount) * generatedActionInterval)
	var batch []*audit.Record
	for actionIndex := range actionCount {
		actionID := audit.NewID()
		for _, record := range templates[events[0]] {
			record.ID, record.Incident, record.Digest = actionID, fmt.Sprint("INC-", actionIndex/actionsPerIncident), ""
			record.Time = startTime.Add(time.Duration(actionIndex) * generatedActionInterval)
			if record.Type == audit.Outcome && actionIndex%actionsPerLedger == 0 {
				record.Digest = writeGeneratedLedger(b, log, actionID, actionIndex)
			}
			batch = append(batch, &record)
		}
		if (actionIndex+1)%actionsPerAppend == 0 || actionIndex == actionCount-1 {
			brokertest.RequireNoError(b, log.Append(batch...))
			batch = nil
		}
	}
}

// BenchmarkLongAuditLog reports the time and the peak memory of each command that reads the log. The log is in the page cache.
func BenchmarkLongAuditLog(b *testing.B) {
	u := newTestClientFor(brokertest.NewVhost(b))
	u.CreateDeadLetters("classic", 300)
	time.Sleep(15 * time.Second) // The records include curves only after the broker has emitted statistics.
	oldActionID := u.runAction(0, "forward", "dlq", "--park", "--limit", "1", "--yes", "--incident", "OLD").ID
	replay := []string{"replay", "dlq", "--limit", "1", "--yes", allowNoConsumers, "--reason", "the fix is out"}
	shortLogSeconds, _ := u.measureRun(replay...)
	log := &audit.Log{Dir: u.resolvePath("state")}
	appendGeneratedActions(b, log, *auditRecordCount/2)
	recentActionID := u.runAction(0, "forward", "dlq", "--park", "--limit", "1", "--yes").ID
	info, err := os.Stat(log.Store().Name)
	brokertest.RequireNoError(b, err)
	b.ReportMetric(float64(info.Size())/(1<<20), "log-MiB")
	for _, command := range []struct{ name, args string }{
		{"undo-recent", "undo --yes " + allowNoConsumers + " " + recentActionID},
		{"undo-incident", "undo --dry-run --incident OLD " + allowNoConsumers},
		{"undo-old", "undo --yes " + allowNoConsumers + " " + oldActionID},
		{"list-since", "audit list --since 24h"},
		{"find", "audit find order-10-7"},
		{"show", "audit show " + oldActionID[:8]},
		{"jobs", "jobs"},
		{"report", "audit report --incident INC-1 --no-history -o html"},
		{"export", "audit export --incident INC-1"},
		{"verify", "audit verify"},
		{"list-all", "audit list"},
	} {
		seconds, mib := u.measureRun(strings.Fields(command.args)...)
		b.ReportMetric(seconds, command.name+"-s")
		b.ReportMetric(mib, command.name+"-MiB")
	}
	longLogSeconds, _ := u.measureRun(replay...)
	b.ReportMetric(longLogSeconds/shortLogSeconds, "action-slowdown")
}
