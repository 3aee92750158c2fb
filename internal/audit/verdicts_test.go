package audit

import (
	"sync"
	"testing"
	"time"
)

func newVerdictRecord(state, cause string, at, since time.Time) *Record {
	return &Record{Type: Verdict, Time: at, Status: state, Scope: Scope{Cluster: "main", Vhost: "/", Queue: "orders"},
		Detail: &Detail{Queues: []QueueObservation{{Queue: "orders", State: state, Cause: cause, Since: &since}}}}
}

func countEvents(t *testing.T, log *Log) int {
	t.Helper()
	timeline, err := ReadTimeline(log.Store())
	if err != nil {
		t.Fatal(err)
	}
	return len(timeline.Events)
}

func TestConcurrentWritersLogVerdictOnce(t *testing.T) {
	directory := t.TempDir()
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			if err := (&Log{Dir: directory}).AppendVerdicts(newVerdictRecord("stalled", "hung-consumers", time.Time{}, time.Now())); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	eventCount := countEvents(t, &Log{Dir: directory})
	if eventCount != 1 {
		t.Errorf("%d events, expected 1", eventCount)
	}
}

func TestAppendVerdictsKeepsChanges(t *testing.T) {
	start := time.Unix(1e9, 0)
	later := start.Add(time.Hour)
	withIncidentID, otherVhost := newVerdictRecord("stalled", "broker", start, start), newVerdictRecord("stalled", "broker", start, start)
	withIncidentID.Incident, otherVhost.Vhost = "INC-1", "shop"
	for name, test := range map[string]struct {
		second        *Record
		expectedCount int
	}{
		"same incident, seen later": {newVerdictRecord("stalled", "broker", later, start), 1},
		"later incident":            {newVerdictRecord("stalled", "broker", later, later), 2},
		"other cause":               {newVerdictRecord("stalled", "flapping", start, start), 2},
		"other state":               {newVerdictRecord("healthy", "", start, start), 2},
		"new incident ID":           {withIncidentID, 2},
		"other vhost":               {otherVhost, 2},
	} {
		log := &Log{Dir: t.TempDir()}
		for _, record := range []*Record{newVerdictRecord("stalled", "broker", start, start), test.second} {
			if err := log.AppendVerdicts(record); err != nil {
				t.Fatal(err)
			}
		}
		eventCount := countEvents(t, log)
		if eventCount != test.expectedCount {
			t.Errorf("%s: %d events, expected %d", name, eventCount, test.expectedCount)
		}
	}
}
