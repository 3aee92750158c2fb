package scorecard

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/scenario"
)

// The recordings were saved from real brokers by tools/score.
func TestRecordedScenariosMeetAccuracyThreshold(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.jsonl.gz")
	var card Scorecard
	for _, path := range paths {
		if err := card.AddRecording(path); err != nil {
			t.Fatal(err)
		}
	}
	if card.ScenarioCount < 200 || 100*card.CorrectStateCount < 98*card.ScenarioCount || 100*card.CorrectCauseCount < 97*card.ExpectedCauseCount {
		var report strings.Builder
		card.Print(&report)
		t.Fatal(report.String())
	}
}

func TestScenariosAreDeterministicAndCoverEveryCause(t *testing.T) {
	causes := map[diagnose.Cause]bool{}
	for _, d := range scenario.ListScenarios() {
		causes[d.Cause] = true
		if !reflect.DeepEqual(d.BuildWorkloads(5, scenario.FaultAt), d.BuildWorkloads(5, scenario.FaultAt)) {
			t.Errorf("%s differs between two draws of one seed", d.Name)
		}
	}
	if len(causes) != 19 || len(scenario.ListScenarios()) < 40 {
		t.Errorf("%d scenarios have the causes %v", len(scenario.ListScenarios()), causes)
	}
}
