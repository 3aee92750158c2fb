package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/audit/report"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func listMissingCodes(result report.Report) (codes []report.MissingCode) {
	for _, missing := range result.Missing {
		codes = append(codes, missing.Code)
	}
	return codes
}

// The log ends during the stall, so only the broker's history has the recovery.
func TestLongReportReadsRecoveryFromHistory(t *testing.T) {
	u := newTestClient(t)
	u.DeclareQueue("orders", "classic")
	u.PublishNumbered("orders", 500)
	u.waitForVerdict("orders", diagnose.Stalled, diagnose.NoConsumers)
	u.runAction(0, "archive", "orders", "--file", "sample.jsonl", "--limit", "20", "--incident", "INC-1")
	brokertest.WaitUntil(t, "samples of the backlog in the broker's history", func() bool {
		return len(decodeJSON[report.Report](u.runCLI(0, "audit", "report", "-o", "json")).Curves) > 0
	})
	curedAt := time.Now()
	u.startConsumer("orders", 100, ackDelivery)

	var result report.Report
	brokertest.WaitUntil(t, "a report that lacks nothing", func() bool {
		result = decodeJSON[report.Report](u.runCLI(0, "audit", "report", "--incident", "INC-1", "-o", "json"))
		return len(result.Missing) == 0
	})
	assertEqual(t, "cause, peak depth, moved and copied",
		[]any{result.Summary.Cause, *result.Summary.PeakDepth, result.Totals.Moved, result.Totals.Copied},
		[]any{string(diagnose.NoConsumers), int64(500), int64(0), int64(20)})
	if result.Summary.Recovered.Unix() < curedAt.Unix() {
		t.Errorf("recovered at %v, before the consumer started at %v", result.Summary.Recovered, curedAt)
	}
	points := result.Curves[0].Points
	assertEqual(t, "last depth of the curve", points[len(points)-1][3], 0)

	u.runCLI(0, "audit", "export", "--file", "bundle.zip")
	offline := newOfflineClient(t).withEnv("SPILLWAY_URL=amqp://nobody:s3cret@127.0.0.1:1").
		runCLI(0, "audit", "report", "--from", u.resolvePath("bundle.zip"), "-o", "json")
	assertEqual(t, "missing data without a broker", listMissingCodes(decodeJSON[report.Report](offline)),
		[]report.MissingCode{report.MissingRecovery, report.MissingHistory})
	assertEqual(t, "the report contains the password", strings.Contains(offline.String(), "s3cret"), false)
}
