package demo

import (
	"bytes"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/commands/diagnosis"
	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/operation"
)

func TestRecordingEndsWithExpectedStates(t *testing.T) {
	recording, err := observe.ReadRecording(bytes.NewReader(incidentRecording))
	if err != nil {
		t.Fatal(err)
	}
	verdicts := new(diagnosis.Monitor).Classify(recording.SnapshotAt(recording.Len() - 1))
	if len(verdicts) != len(expectedStates) || !hasExpectedStates(verdicts) {
		t.Errorf("the %d verdicts of the last snapshot differ from %v", len(verdicts), expectedStates)
	}
}

func TestRecordingHasNoQueueWithoutConsumers(t *testing.T) {
	recording, err := observe.ReadRecording(bytes.NewReader(incidentRecording))
	if err != nil {
		t.Fatal(err)
	}
	monitor := new(diagnosis.Monitor)
	for i := range recording.Len() {
		for _, verdict := range monitor.Classify(recording.SnapshotAt(i)) {
			if verdict.Cause == diagnose.NoConsumers {
				t.Errorf("snapshot %d: %s has cause %s", i, verdict.Name, verdict.Cause)
			}
		}
	}
}

func TestFindDrill(t *testing.T) {
	drill, err := findDrill("hung")
	if err != nil || drill.Name != "hung" {
		t.Errorf(`findDrill("hung") = %v, %v; expected that drill`, drill, err)
	}
	_, err = findDrill("unknown")
	if code := operation.ExitCode(err); code != operation.ExitUsage {
		t.Errorf("exit code for an unknown drill = %d, expected %d", code, operation.ExitUsage)
	}
}
