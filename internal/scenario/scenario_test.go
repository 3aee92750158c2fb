package scenario

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

// The digest covers integer values only, because floating-point results can differ between architectures.
func TestNamesAndRandomDrawsAreStable(t *testing.T) {
	const expected = "3ff436fa020458b8"
	digest := sha256.New()
	for _, scenario := range ListScenarios() {
		var random *rand.Rand
		build := scenario.build
		scenario.build = func(s *script) {
			build(s)
			random = s.Rand
		}
		for _, workload := range scenario.BuildWorkloads(5, FaultAt) {
			fmt.Fprintln(digest, workload.Queue, workload.Args["x-queue-type"], len(workload.Phases))
		}
		fmt.Fprintln(digest, scenario.Name, random.Uint64()) // the next value depends on the number of earlier draws
	}
	if actual := fmt.Sprintf("%.8x", digest.Sum(nil)); actual != expected {
		t.Errorf("digest %s, expected %s", actual, expected)
	}
}

func TestAlarmScenarioIsIsolatedFromAnyGroup(t *testing.T) {
	alarmPhases := []Phase{{Alarm: true}}
	plain := Scenario{Name: "plain", build: func(*script) {}}
	mainAlarm := Scenario{Name: "main", build: func(s *script) { s.Phases = alarmPhases }}
	otherAlarm := Scenario{Name: "other", build: func(s *script) { s.otherWorkloads = []Workload{{Phases: alarmPhases}} }}
	var actual [][]string
	for _, group := range isolateAlarmScenarios([]Scenario{otherAlarm, plain}, []Scenario{plain, mainAlarm}) {
		var names []string
		for _, scenario := range group {
			names = append(names, scenario.Name)
		}
		actual = append(actual, names)
	}
	if expected := [][]string{{"plain"}, {"plain"}, {"other"}, {"main"}}; !reflect.DeepEqual(actual, expected) {
		t.Errorf("groups %v, expected %v", actual, expected)
	}
}

func TestArrivalScheduleAddsBatchesToRate(t *testing.T) {
	runner := &workloadRunner{startTime: time.Now()}
	runner.Phases = []Phase{{Arrivals: Arrivals{Rate: 10, Burst: 100, BurstInterval: 2 * time.Second}}}
	schedule := newArrivalSchedule(runner)
	for second, expected := range []int{100, 10, 110, 10} {
		if _, actual := schedule.advanceTo(runner.startTime.Add(time.Duration(second) * time.Second)); actual != expected {
			t.Errorf("second %d: %d messages, expected %d", second, actual, expected)
		}
	}
}
