package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var (
	generatedStartTime = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	generatedQueues    = []string{"orders", "orders.dlq", "", `a","run":"r1`, "<é>"}
	generatedIncidents = []string{"", "INC-1", "inc-1", "INC<2>"}
	generatedActors    = []string{"", "ana", "Ben"}
	generatedMessages  = []string{"m1", "m11", `m"<`, "work"}
)

// drawTime returns times in random order, with frequent ties.
func drawTime(t *rapid.T) time.Time {
	return generatedStartTime.Add(time.Duration(rapid.IntRange(0, 12).Draw(t, "time")) * 25 * time.Minute)
}

func drawElement[T any](t *rapid.T, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, "element")
}

// drawRecords returns interleaved records. Their IDs share prefixes, and an action can have any number of outcomes.
func drawRecords(t *rapid.T) []*Record {
	var records, intents []*Record
	for i := range rapid.IntRange(0, 40).Draw(t, "record count") {
		record := &Record{
			Type: drawElement(t, Intent, Outcome, Intent, Outcome, Verdict, Note, Step, Refusal, Seal), ID: fmt.Sprintf("a%02dbcdefgh", i),
			Incident: drawElement(t, generatedIncidents...), Run: drawElement(t, "", "r1"), Action: drawElement(t, "forward", "archive"),
			Identity: Identity{Actor: drawElement(t, generatedActors...)}, Scope: Scope{Queue: drawElement(t, generatedQueues...)},
		}
		switch {
		case record.Type == Verdict || record.Type == Seal:
			record.ID = ""
		case record.Type == Outcome && len(intents) > 0:
			record = new(*intents[len(intents)-1-rapid.IntRange(0, len(intents)-1).Draw(t, "intent")])
			record.Type, record.Status, record.Moved = Outcome, drawElement(t, Done, Done, Stopped), int64(i)
		case record.Type == Intent:
			if len(intents) > 0 && rapid.Bool().Draw(t, "is undo") {
				record.Undoes = drawElement(t, intents...).ID
			}
			intents = append(intents, record)
		}
		record.Time, record.Until = drawTime(t), drawElement(t, nil, nil, &generatedStartTime)
		record.Others = drawElement(t, nil, generatedQueues[:1], generatedQueues[3:])
		record.Detail = drawElement(t, nil, &Detail{Plan: json.RawMessage(`{"id":"a00bcdefgh","queue":"orders","run":"r1","until":1,"undoes":"a00bcdefgh"}`)})
		records = append(records, record)
	}
	return records
}

// drawModifiedLine returns line, usually unchanged, or else damaged or reformatted.
func drawModifiedLine(t *rapid.T, line string) string {
	switch rapid.IntRange(0, 30).Draw(t, "modification") {
	case 11:
		return line[:rapid.IntRange(0, len(line)-1).Draw(t, "length")] + drawElement(t, "\n", "")
	case 12:
		return strings.Replace(line, `"action":`, `"action"`, 1)
	case 13:
		return strings.ReplaceAll(line, `,"`, `, "`)
	case 14:
		return " " + strings.TrimSpace(line) + "\r\n\r\n"
	case 15:
		return "not a record\n" + line
	case 16:
		return strings.Replace(line, `"id":"a`, `"id":"\u0061`, 1)
	}
	return line
}

func createStore(t *rapid.T, parentDirectory string, lines []string, records []*Record) *Store {
	log := &Log{Dir: requireValue(os.MkdirTemp(parentDirectory, ""))(t)}
	content := drawElement(t, "", utf8BOM) + strings.Join(lines, "")
	if rapid.IntRange(0, 10).Draw(t, "encoding") == 5 {
		content = requireValue(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.Join(lines, "")))(t)
	}
	requireNoError(t, os.WriteFile(filepath.Join(log.Dir, logFile), []byte(content), 0o600))
	requireNoError(t, os.Mkdir(filepath.Join(log.Dir, ledgerDir), 0o700))
	for _, record := range records {
		if record.Type == Intent {
			entry := requireValue(json.Marshal(LedgerEntry{Version: Version, MessageID: drawElement(t, generatedMessages...), To: "work"}))(t)
			requireNoError(t, os.WriteFile(filepath.Join(log.Dir, buildLedgerPath(record.ID)), entry, 0o600))
		}
	}
	store := log.Store()
	store.chunkBytesOverride = drawElement[int64](t, 0, 23, 300, 2000)
	store.tailBytesOverride = rapid.Int64Range(1, 20_000).Draw(t, "tail bytes")
	return store
}

// drawStores returns one log, or its overlapping parts as two stores or concatenated. isOrdered is true for the first case.
func drawStores(t *rapid.T, directory string, records []*Record) (stores []*Store, isOrdered bool) {
	encodedLines, _, err := encodeChain(chainHead{}, records)
	requireNoError(t, err)
	var lines []string
	for _, line := range encodedLines {
		lines = append(lines, drawModifiedLine(t, string(line)))
	}
	end := rapid.IntRange(0, len(lines)).Draw(t, "end of first part")
	first, second := lines[:end], lines[rapid.IntRange(0, end).Draw(t, "start of second part"):]
	if rapid.Bool().Draw(t, "is reversed") {
		first, second = second, first
	}
	switch drawElement(t, "log", "log", "stores", "bundle", "concatenated") {
	case "stores":
		return []*Store{createStore(t, directory, first, records), createStore(t, directory, second, records)}, false
	case "bundle":
		bundle := createStore(t, directory, second, records)
		bundle.dir = ""
		return []*Store{createStore(t, directory, first, records), bundle}, false
	case "concatenated":
		return []*Store{createStore(t, directory, slices.Concat(first, second), records)}, false
	}
	return []*Store{createStore(t, directory, lines, records)}, true
}

// readEveryRecord is the reference reader. It decodes each line sequentially, and returns the valid lines by event.
func readEveryRecord(t *rapid.T, stores []*Store) (*Timeline, map[*Event][]Record) {
	builder := newTimelineBuilder(len(stores))
	recordsByLine := map[*Store]map[int64]Record{}
	for _, store := range stores {
		invalidLineCount := 0
		recordsByLine[store] = map[int64]Record{}
		for line, err := range store.readLines(store.logName) {
			requireNoError(t, err)
			record, err := decodeTimelineRecord(line.Bytes)
			if err != nil {
				invalidLineCount++
				continue
			}
			if record.Type != Seal {
				builder.timeline.Unreadable += invalidLineCount
			}
			invalidLineCount = 0
			builder.addRecord(record, store, linePosition{offset: int64(line.Number)})
			recordsByLine[store][int64(line.Number)] = *record
		}
	}
	timeline, records := builder.buildTimeline(), map[*Event][]Record{}
	for _, event := range timeline.Events {
		for _, position := range event.positions {
			records[event] = append(records[event], recordsByLine[event.store][position.offset])
		}
	}
	return timeline, records
}

func assertSameJSON[T any](t *rapid.T, description string, actual, expected []T) {
	encode := func(values []T) string {
		return string(requireValue(json.MarshalIndent(append([]T{}, values...), "", " "))(t))
	}
	if encode(actual) != encode(expected) {
		t.Fatalf("%s differs from a full read (-expected +actual):\n%s", description, cmp.Diff(encode(expected), encode(actual)))
	}
}

func assertSameMatches(t *rapid.T, description string, actual, expected *Timeline, matches func(*Event) bool) {
	selectMatches := func(timeline *Timeline) []*Event {
		return slices.DeleteFunc(slices.Clone(timeline.Events), func(e *Event) bool { return !matches(e) })
	}
	assertSameJSON(t, description, selectMatches(actual), selectMatches(expected))
}

func assertSameLookup(t *rapid.T, idPrefix string, actual, expected *Timeline) {
	actualEvent, actualErr := actual.FindEvent(idPrefix)
	expectedEvent, expectedErr := expected.FindEvent(idPrefix)
	assertSameJSON(t, "event "+idPrefix, []*Event{actualEvent}, []*Event{expectedEvent})
	assertSameJSON(t, "error for "+idPrefix, []string{fmt.Sprint(actualErr)}, []string{fmt.Sprint(expectedErr)})
}

func drawFilter(t *rapid.T) Filter {
	return Filter{
		Since: drawElement(t, time.Time{}, drawTime(t)), Until: drawElement(t, time.Time{}, time.Time{}, drawTime(t)),
		Queue: drawElement(t, "", "", "orders*", "<é>"), Actor: drawElement(t, "", "", "ben"), Incident: drawElement(t, "", "", "Inc-1", "INC<2>"),
		Excludes: drawElement(t, nil, nil, []string{"*.dlq"}), OmitsVerdictsAndSteps: rapid.Bool().Draw(t, "omits verdicts"),
	}
}

func TestSelectiveReadersMatchFullRead(t *testing.T) {
	directory := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		stores, isOrdered := drawStores(t, directory, records)
		expected, expectedRecords := readEveryRecord(t, stores)
		actual := requireValue(ReadTimeline(stores...))(t)
		assertSameJSON(t, "timeline", actual.Events, expected.Events)
		assertSameJSON(t, "unreadable line count", []int{actual.Unreadable}, []int{expected.Unreadable})
		for i, event := range actual.Events {
			var expectedHashes, actualHashes []string
			for _, record := range expectedRecords[expected.Events[i]] {
				expectedHashes = append(expectedHashes, record.Hash)
			}
			requireNoError(t, visitRecordLines([]*Event{event}, func(_ *Event, line []byte) error {
				actualHashes = append(actualHashes, requireValue(decodeRecord(line, false))(t).Hash)
				return nil
			}))
			assertSameJSON(t, "record hashes", actualHashes, expectedHashes)
		}
		for range 5 {
			filter, messageID := drawFilter(t), drawElement(t, generatedMessages...)
			expectedEvents := expected.selectEvents(filter)
			assertSameJSON(t, "filtered timeline", requireValue(ReadFiltered(stores, filter))(t).Events, expectedEvents)
			candidates := requireValue(ReadMessageActions(stores, filter, messageID))(t).Events
			assertSameJSON(t, "ledger matches", requireValue(FindMessage(candidates, messageID))(t), requireValue(FindMessage(expectedEvents, messageID))(t))
			id := fmt.Sprintf("A%02dbcdefgh", rapid.IntRange(0, len(records)).Draw(t, "ID"))
			prefix := id[:drawElement(t, idLength, idLength, 3, 2, 0)]
			assertSameLookup(t, prefix, requireValue(ReadByIDPrefix(stores, prefix))(t), expected)
			if isOrdered {
				assertSameLookup(t, prefix, requireValue(stores[0].ReadActions(prefix))(t), expected)
			}
		}
		if len(stores) == 1 {
			assertStoreReadersMatch(t, stores[0], expected)
		}
	})
}

func assertStoreReadersMatch(t *rapid.T, store *Store, expected *Timeline) {
	const undoneID = "a00bcdefgh"
	assertSameMatches(t, "undos", requireValue(store.ReadUndos(undoneID))(t), expected, func(e *Event) bool { return e.Undoes == undoneID })
	assertSameMatches(t, "run", requireValue(store.ReadRun("r1"))(t), expected, func(e *Event) bool { return e.Run == "r1" })
	assertSameMatches(t, "temporary changes", requireValue(store.ReadTemporaryChanges())(t), expected, func(e *Event) bool { return e.Until != nil })
	assertSameMatches(t, "incident", requireValue(store.ReadIncident("Inc-1"))(t), expected, func(e *Event) bool { return strings.EqualFold(e.Incident, "inc-1") })
	incidentIDs := requireValue(ListIncidentIDs(store))(t)
	for _, event := range expected.Events {
		if event.Incident != "" && !slices.Contains(incidentIDs, event.Incident) {
			t.Fatalf("incident IDs %q lack %q", incidentIDs, event.Incident)
		}
	}
	eventCount := rapid.IntRange(1, 10).Draw(t, "event count")
	assertSameJSON(t, "latest events", requireValue(store.ReadLatestEvents(eventCount))(t), expected.Events[max(0, len(expected.Events)-eventCount):])
}

func TestReadActionsDecodesOnlySelectedActions(t *testing.T) {
	log := &Log{Dir: t.TempDir()}
	requireNoError(t, log.Append(&Record{Type: Intent, ID: "a"}, &Record{Type: Intent, ID: "b"}, &Record{Type: Outcome, ID: "b", Status: Done},
		&Record{Type: Outcome, ID: "a", Status: Done}, &Record{Type: Intent, ID: "c", Undoes: "a"}, &Record{Type: Outcome, ID: "c", Status: Done}))
	events := requireValue(log.Store().ReadActions("a"))(t).Events
	if len(events) != 2 || events[0].ID != "a" || events[0].UndoneBy != "c" {
		t.Errorf("events = %+v, expected a and its undo c", events)
	}
}

func TestSelectiveReaderRejectsUnsupportedLine(t *testing.T) {
	log, lines := createNoteLog(t, t.TempDir(), 2)
	readWithFirstLine := func(line string) error {
		requireNoError(t, os.WriteFile(filepath.Join(log.Dir, logFile), []byte(line+lines[1]), 0o600))
		_, err := log.Store().ReadRun("absent")
		return err
	}
	if err := readWithFirstLine(strings.Replace(lines[0], `"v":1`, `"v":2`, 1)); !errors.Is(err, errNewerVersion) {
		t.Errorf("error for version 2 = %v, expected errNewerVersion", err)
	}
	if err := readWithFirstLine(strings.Repeat("x", MaxRecordBytes-1) + "\n"); err != nil {
		t.Errorf("error for a line of MaxRecordBytes = %v, expected nil", err)
	}
	if readWithFirstLine(strings.Repeat("x", 3*MaxRecordBytes)+"\n") == nil {
		t.Error("a line over MaxRecordBytes was accepted")
	}
}
