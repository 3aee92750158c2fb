package audit

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"
)

// recentLogBytes is the length of the log's end that ReadActions searches first: over 10,000 records.
const recentLogBytes = 64 << 20

// ReadTimeline merges all events of stores into one timeline. A record that occurs in several stores is included once.
// Its memory is proportional to the size of the logs, so prefer a reader that selects events.
func ReadTimeline(stores ...*Store) (*Timeline, error) { return selection{}.readTimeline(stores...) }

func newIDPrefixSelection(idPrefixes []string) selection {
	var prefixes [][]byte
	for _, prefix := range idPrefixes {
		if prefix != "" {
			prefixes = append(prefixes, []byte(strings.ToLower(prefix)))
		}
	}
	return selection{matchesFirst: func(h *recordHeader) bool {
		return slices.ContainsFunc(prefixes, func(prefix []byte) bool { return bytes.HasPrefix(h.id, prefix) })
	}}
}

// ReadByIDPrefix returns a timeline in which FindEvent(idPrefix) has the same result as in the timeline of all events.
func ReadByIDPrefix(stores []*Store, idPrefix string) (*Timeline, error) {
	return newIDPrefixSelection([]string{idPrefix}).readTimeline(stores...)
}

// ReadActions returns a timeline that includes the events whose ID starts with one of idPrefixes, and the actions that undo them.
// A complete ID is unique, so if all are complete and recent, only the end of the log is read.
func (s *Store) ReadActions(idPrefixes ...string) (*Timeline, error) {
	wholeLog := newIDPrefixSelection(idPrefixes)
	if slices.ContainsFunc(idPrefixes, func(prefix string) bool { return len(prefix) != idLength }) {
		return wholeLog.readTimeline(s)
	}
	logTail := wholeLog
	logTail.tailBytes = cmp.Or(s.tailBytesOverride, recentLogBytes)
	timeline, err := logTail.readTimeline(s)
	isMissing := func(id string) bool {
		return !slices.ContainsFunc(timeline.Events, func(e *Event) bool { return e.ID == strings.ToLower(id) && !e.lacksIntent })
	}
	if err != nil || slices.ContainsFunc(idPrefixes, isMissing) {
		return wholeLog.readTimeline(s)
	}
	return timeline, nil
}

// ReadUndos returns a timeline that includes the actions that undo actionID, even if the log lacks that action.
func (s *Store) ReadUndos(actionID string) (*Timeline, error) {
	return selection{matchesFirst: func(h *recordHeader) bool { return h.lookupField(undoesKey).Str == actionID }}.readTimeline(s)
}

// ReadRun returns a timeline that includes the events of the runbook run runID.
func (s *Store) ReadRun(runID string) (*Timeline, error) {
	return selection{matchesFirst: func(h *recordHeader) bool { return h.lookupField(runKey).Str == runID }}.readTimeline(s)
}

// ReadTemporaryChanges returns a timeline that includes the events whose Until is set.
func (s *Store) ReadTemporaryChanges() (*Timeline, error) {
	return selection{matchesAny: func(h *recordHeader) bool { return h.lookupField(untilKey).Exists() }}.readTimeline(s)
}

// ReadIncident returns a timeline that includes the events whose Incident equals incident, ignoring case.
func (s *Store) ReadIncident(incident string) (*Timeline, error) {
	return newIncidentSelection(incident).readTimeline(s)
}

func newIncidentSelection(incident string) selection {
	return selection{matchesFirst: func(h *recordHeader) bool { return h.belongsToIncident(incident) }}
}

func (h *recordHeader) belongsToIncident(incident string) bool {
	return strings.EqualFold(h.lookupField(incidentKey).Str, incident)
}

// scanHeaders yields the header of each record of s. A header is valid until the next is yielded.
func (s *Store) scanHeaders() iter.Seq2[*recordHeader, error] {
	return func(yield func(*recordHeader, error) bool) {
		reader, err := s.openLogReader()
		if err != nil {
			yield(nil, err)
			return
		}
		defer reader.close()
		headersOnly := selection{matchesFirst: func(*recordHeader) bool { return false }}
		for line, err := range scanLog(reader, 0, headersOnly.classifyLine) {
			if err != nil {
				yield(nil, err)
				return
			}
			if line.value.err == nil && !yield(&line.value.recordHeader, nil) {
				return
			}
		}
	}
}

// ListIncidentIDs returns the distinct incident IDs of stores, in log order.
func ListIncidentIDs(stores ...*Store) ([]string, error) {
	var ids []string
	isListed := map[string]bool{"": true}
	for _, store := range stores {
		for header, err := range store.scanHeaders() {
			if err != nil {
				return nil, err
			}
			id := header.lookupField(incidentKey).Str
			if !isListed[id] {
				id = strings.Clone(id) // releases the rest of the record
				isListed[id] = true
				ids = append(ids, id)
			}
		}
	}
	return ids, nil
}

// sortKey orders the events of one store as a Timeline does.
type sortKey struct {
	time   time.Time
	offset int64
}

func compareSortKeys(a, b sortKey) int {
	return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.offset, b.offset))
}

// ReadLatestEvents returns the last eventCount events of the timeline of s. eventCount must be positive.
func (s *Store) ReadLatestEvents(eventCount int) ([]*Event, error) {
	// A damaged record can have a valid header and no event, so recordCount grows until there are enough events.
	for recordCount := eventCount; ; recordCount *= 2 {
		keys, err := s.listLatestSortKeys(recordCount)
		if err != nil {
			return nil, err
		}
		isLatest := func(key sortKey) bool { return len(keys) < recordCount || compareSortKeys(key, keys[0]) >= 0 }
		timeline, err := selection{matchesFirst: func(h *recordHeader) bool { return isLatest(sortKey{h.time, h.offset}) }}.readTimeline(s)
		if err != nil {
			return nil, err
		}
		events := slices.DeleteFunc(timeline.Events, func(e *Event) bool { return !isLatest(sortKey{e.Time, e.positions[0].offset}) })
		if len(events) >= eventCount || len(keys) < recordCount {
			return events[max(0, len(events)-eventCount):], nil
		}
	}
}

// listLatestSortKeys returns the keyCount highest keys among the records other than outcomes, in ascending order.
func (s *Store) listLatestSortKeys(keyCount int) ([]sortKey, error) {
	var keys []sortKey
	discardOldest := func() {
		slices.SortFunc(keys, compareSortKeys)
		keys = slices.Delete(keys, 0, max(0, len(keys)-keyCount))
	}
	for header, err := range s.scanHeaders() {
		if err != nil {
			return nil, err
		}
		if header.recordType != Outcome {
			keys = append(keys, sortKey{header.time, header.offset})
		}
		if len(keys) == 2*keyCount {
			discardOldest()
		}
	}
	discardOldest()
	return keys, nil
}
