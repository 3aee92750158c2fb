package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

// soakStatistics counts what the cases did. Its record methods are safe for concurrent use.
type soakStatistics struct {
	mutex      sync.Mutex
	caseCount  int
	movedCount int
	// exitCounts is keyed by command name, then by exit code.
	exitCounts  map[string]map[int]int
	faultCounts map[soakFault]int
}

func newSoakStatistics() *soakStatistics {
	return &soakStatistics{exitCounts: map[string]map[int]int{}, faultCounts: map[soakFault]int{}}
}

func (s *soakStatistics) recordCase() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.caseCount++
}

func (s *soakStatistics) recordFault(fault soakFault) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.faultCounts[fault]++
}

func (s *soakStatistics) recordCommand(name string, exitCode, movedCount int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.exitCounts[name] == nil {
		s.exitCounts[name] = map[int]int{}
	}
	s.exitCounts[name][exitCode]++
	s.movedCount += movedCount
}

func (s *soakStatistics) String() string {
	var table strings.Builder
	fmt.Fprintf(&table, "%d cases, %d messages moved, faults injected: %v\n", s.caseCount, s.movedCount, s.faultCounts)
	const row = "%-16v %7v %7v %7v %7v %7v %7v\n"
	fmt.Fprintf(&table, row, "command", "exit 0", "exit 1", "exit 2", "exit 4", "exit 5", "killed")
	for _, name := range slices.Sorted(maps.Keys(s.exitCounts)) {
		counts := s.exitCounts[name]
		fmt.Fprintf(&table, row, name, counts[0], counts[1], counts[2], counts[4], counts[5], counts[-1])
	}
	return table.String()
}

// requireCoverage fails a run that avoided loss only because its commands refused, moved nothing or met no fault.
func (s *soakStatistics) requireCoverage(t *testing.T) {
	// minSampleSize is the number of runs from which a command that never succeeds is not explained by chance.
	const minSampleSize = 15
	var runCount, successCount int
	for name, counts := range s.exitCounts {
		commandRunCount := 0
		for _, count := range counts {
			commandRunCount += count
		}
		if commandRunCount >= minSampleSize && counts[0] == 0 {
			t.Errorf("%s exited 0 in none of %d runs", name, commandRunCount)
		}
		runCount += commandRunCount
		successCount += counts[0]
	}
	if 4*successCount < runCount {
		t.Errorf("%d of %d commands exited 0, expected at least a quarter", successCount, runCount)
	}
	if s.movedCount == 0 || len(s.faultCounts) == 0 {
		t.Errorf("%d messages were moved and %d kinds of fault injected, expected both to be positive", s.movedCount, len(s.faultCounts))
	}
}
