package scorecard

import (
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/internal/testutil/simulator"
)

// The bound for the state is the measured level, which is below its target of 97%. See docs/benchmarks.md.
func TestAccuracyOnGeneratedTrafficDoesNotRegress(t *testing.T) {
	const seed, workloadCount = 1, 10
	score := ScoreSimulation(simulator.ListGeneratedTraffic(), seed, workloadCount)
	total := score.Total
	if total.State.Percent() < 95 || total.Cause.Percent() < 95 || total.FalseAlarms.Percent() > 1 || total.Since.Percent() < 85 || total.Drain.Percent() < 75 {
		var report strings.Builder
		score.Print(&report)
		t.Errorf("a total is outside its bound; list the cases with `go run ./tools/score -simulate -verbose -seed %d -workloads %d`\n%s",
			seed, workloadCount, report.String())
	}
}
