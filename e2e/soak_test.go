package e2e

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	defaultSoakCaseCount = 12
	// defaultSoakSeed draws every command and every fault within defaultSoakCaseCount cases.
	defaultSoakSeed = 34860
)

var (
	soakSeed      = flag.Uint64("soak.seed", defaultSoakSeed, "seed from which TestSoak draws its cases")
	soakCaseCount = flag.Int("soak.cases", defaultSoakCaseCount, "number of cases that TestSoak draws")
)

// TestSoak checks that no drawn command loses a message that a control run keeps, or exceeds the duplicate bound that it reports.
func TestSoak(t *testing.T) {
	t.Parallel()
	statistics := newSoakStatistics()
	t.Cleanup(func() {
		fmt.Printf("soak seed %d: %s", *soakSeed, statistics)
		if statistics.caseCount >= defaultSoakCaseCount {
			statistics.requireCoverage(t)
		}
	})
	for index := range *soakCaseCount {
		t.Run(fmt.Sprint(index), func(t *testing.T) {
			drawn := drawSoakCase(*soakSeed, index)
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("drawn case: %+v\nrerun: make soak SEED=%d CASES=%d CASE=%d", drawn, *soakSeed, *soakCaseCount, index)
				}
			})
			runSoakCase(newTestClient(t), drawn, statistics)
		})
	}
}

func runSoakCase(u *testClient, drawn soakCase, statistics *soakStatistics) {
	statistics.recordCase()
	control := setUpSoakVhost(newTestClientFor(brokertest.NewVhost(u.T)), drawn)
	run := &soakRun{soakVhost: setUpSoakVhost(u, drawn), statistics: statistics}
	run.runCommands()
	if run.workMaxLength > 0 {
		control.limitWorkQueue(run.workMaxLength)
	}
	if drawn.hasExpiry() {
		// Every message that can expire does so in both vhosts before they are compared.
		time.Sleep(soakTTL + idleInterval)
	}

	controlIDs := control.collectIDs(nil)
	if len(controlIDs) < drawn.Source.MessageCount/2 {
		u.T.Fatalf("the control run kept %d of %d messages, too few to compare with", len(controlIDs), drawn.Source.MessageCount)
	}
	expectedIDs := subtractIDs(controlIDs, slices.Concat(run.archivedIDs, u.readArchivedIDs("state*/rescued/*")))
	ids := run.collectIDs(expectedIDs)
	lostIDs := sortUniqueIDs(subtractIDs(expectedIDs, ids))
	if len(lostIDs) > 0 {
		u.T.Errorf("%d messages that the control run kept are lost (%d are in \"unrouted\"); first ids: %v",
			len(lostIDs), u.FetchReadyCount("unrouted"), lostIDs[:min(len(lostIDs), 10)])
	}
	if !run.isUnbounded && countDuplicates(ids) > run.duplicateBound {
		u.T.Errorf("%d duplicates, expected at most the reported possible_duplicates of %d", countDuplicates(ids), run.duplicateBound)
	}
}
