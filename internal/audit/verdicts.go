package audit

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	// verdictSearchBytes is the length of the log's end that AppendVerdicts searches: about 2,000 verdicts.
	verdictSearchBytes = 4 << 20
	// repeatedVerdictWindow is the longest time between two processes that observe the same change.
	repeatedVerdictWindow = 2 * time.Minute
)

// AppendVerdicts appends the verdict records that do not repeat the last logged verdict of their queue.
// The comparison and the write hold one lock, so concurrent processes log a change once.
func (l *Log) AppendVerdicts(records ...*Record) error {
	return l.appendSelected(func(file *os.File) ([]*Record, error) {
		lastVerdicts, err := readLastVerdicts(file, records)
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(slices.Clone(records), func(record *Record) bool {
			previous := lastVerdicts[record.Location(record.Queue)]
			if previous == nil {
				return false
			}
			addsIncidentID := record.Incident != "" && !strings.EqualFold(record.Incident, previous.Incident)
			return !addsIncidentID && record.RepeatsVerdict(previous)
		}), nil
	})
}

// readLastVerdicts returns the last verdict in the end of file for each queue of records.
func readLastVerdicts(file *os.File, records []*Record) (map[Location]*Record, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(verdictSearchBytes, info.Size()))
	if _, err := file.ReadAt(data, info.Size()-int64(len(data))); err != nil {
		return nil, err
	}
	isPending := map[Location]bool{}
	for _, record := range records {
		isPending[record.Location(record.Queue)] = true
	}
	lastVerdicts := map[Location]*Record{}
	for _, line := range slices.Backward(bytes.Split(data, []byte("\n"))) {
		if len(isPending) == 0 {
			break
		}
		if !bytes.Contains(line, []byte(`"type":"verdict"`)) {
			continue
		}
		record, err := decodeRecord(line, false)
		location := record.Location(record.Queue)
		if err == nil && record.Type == Verdict && isPending[location] {
			record, err = decodeRecord(line, true)
			lastVerdicts[location] = &record
			delete(isPending, location)
		}
		debuglog.IgnoreError("decode logged verdict", err)
	}
	return lastVerdicts, nil
}

// RepeatsVerdict reports whether r has the state and cause of previous, an earlier verdict of its queue, with no recovery in between.
// Both must be decoded with their Detail. A zero r.Time means now.
func (r *Record) RepeatsVerdict(previous *Record) bool {
	observation := r.findOwnObservation()
	if r.Status != previous.Status || observation.Cause != previous.findOwnObservation().Cause {
		return false
	}
	start := r.Time
	if start.IsZero() {
		start = time.Now()
	}
	if observation.Since != nil {
		start = *observation.Since
	}
	return start.Sub(previous.Time) <= repeatedVerdictWindow
}

// findOwnObservation returns the observation of r.Queue, or the zero value if r has none.
func (r *Record) findOwnObservation() QueueObservation {
	if r.Detail == nil {
		return QueueObservation{}
	}
	for _, observation := range r.Detail.Queues {
		if observation.Queue == r.Queue {
			return observation
		}
	}
	return QueueObservation{}
}
