package e2e

import (
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// BenchmarkPeekAfterInspect measures what an inspect of a million messages costs the next peek.
func BenchmarkPeekAfterInspect(b *testing.B) {
	u := newTestClientFor(brokertest.NewVhost(b))
	u.DeclareQueue("dlq", "quorum")
	u.Publish("", "dlq", 1_000_000, newDeadLetterBuilder(100))
	beforeSeconds, _ := u.measureRun("peek", "dlq", "--limit", "1")
	inspectSeconds, _ := u.measureRun("inspect", "dlq")
	afterSeconds, _ := u.measureRun("peek", "dlq", "--limit", "1")
	b.ReportMetric(beforeSeconds, "peek-before-s")
	b.ReportMetric(inspectSeconds, "inspect-s")
	b.ReportMetric(afterSeconds, "peek-after-s")
	if stderr := u.runCLI(0, "peek", "dlq", "--limit", "1").stderr.String(); !strings.Contains(stderr, "spillway republish dlq") {
		b.Errorf("the slower peek did not say why: %s", stderr)
	}
}
