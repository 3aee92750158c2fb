package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/text"
)

// Event is one entry of a timeline: the intent and outcome records of an action, or any other single record.
type Event struct {
	ID         string     `json:"id"`
	Time       time.Time  `json:"time"`
	Ended      *time.Time `json:"ended"`
	Type       string     `json:"type"` // action, note, verdict, step or seal
	Action     string     `json:"action"`
	Status     string     `json:"status"`
	Guard      string     `json:"guard,omitempty"` // set if Status is Refused
	Incident   string     `json:"incident"`
	Reason     string     `json:"reason"`
	Summary    string     `json:"summary"`
	Result     string     `json:"result"`
	Moved      int64      `json:"moved"`
	Copied     int64      `json:"copied,omitempty"` // saved to a file, and left in the queue
	Skipped    int64      `json:"skipped"`
	Duplicates *int64     `json:"possible_duplicates"` // nil after a crash
	Remaining  *int64     `json:"remaining"`
	Leaves     []Resource `json:"leaves,omitempty"`
	Until      *time.Time `json:"until,omitempty"`
	Undoes     string     `json:"undoes,omitempty"`
	UndoneBy   string     `json:"undone_by,omitempty"`
	Run        string     `json:"run,omitempty"`
	Step       string     `json:"step,omitempty"`
	Identity
	Scope

	isCopy      bool // the action leaves its messages in the queue
	lacksIntent bool // its first record is an outcome
	store       *Store
	positions   []linePosition // of its records in the log of store
}

// ActionEvent is the Type of an action's event, whether it ran or was refused.
const ActionEvent = "action"

// Timeline holds the events of one or more stores, oldest first.
type Timeline struct {
	Events []*Event
	// Unreadable counts the lines that are not valid records and that no seal covers.
	// A record that a reader does not select is checked only for its leading fields and its hash field.
	Unreadable int
}

// timelineBuilder merges records into events.
type timelineBuilder struct {
	timeline   Timeline
	actions    map[string]*Event // by ID
	seenHashes map[string]bool   // nil for a single store, which needs no deduplication
}

func newTimelineBuilder(storeCount int) *timelineBuilder {
	builder := &timelineBuilder{actions: map[string]*Event{}}
	if storeCount > 1 {
		builder.seenHashes = map[string]bool{}
	}
	return builder
}

// buildTimeline sorts the events and links each undo to its action. Of several undos, the latest is linked.
func (b *timelineBuilder) buildTimeline() *Timeline {
	timeline := b.timeline
	slices.SortStableFunc(timeline.Events, func(a, b *Event) int { return a.Time.Compare(b.Time) })
	for _, event := range timeline.Events {
		if b.actions[event.ID] != event {
			continue
		}
		if event.Ended == nil {
			event.markMissingOutcome()
		}
		if event.isCopy {
			event.Copied, event.Moved = event.Moved, 0
		}
		undone := b.actions[event.Undoes]
		if undone != nil && event.Status == Done && len(event.Leaves) == 0 {
			undone.UndoneBy = event.ID
		}
	}
	return &timeline
}

func (b *timelineBuilder) addRecord(record *Record, store *Store, position linePosition) {
	if b.seenHashes[record.Hash] {
		return
	}
	if b.seenHashes != nil {
		b.seenHashes[record.Hash] = true
	}
	event := b.actions[record.ID]
	if event == nil || record.Type != Outcome {
		event = newEvent(record, store)
		b.timeline.Events = append(b.timeline.Events, event)
	}
	if event.store != store { // a later bundle has the outcome of an action that was running when an earlier one was exported
		event.store, event.positions = store, nil
	}
	event.positions = append(event.positions, position)
	switch record.Type {
	case Intent:
		b.actions[record.ID] = event
		event.isCopy = record.isCopyIntent()
	case Outcome:
		event.applyOutcome(record)
	}
}

func newEvent(r *Record, s *Store) *Event {
	e := &Event{ID: r.ID, Time: r.Time, Type: string(r.Type), Action: r.Action, Status: r.Status, Incident: r.Incident, Reason: r.Reason,
		Summary: r.Summary, Leaves: r.Leaves, Until: r.Until, Undoes: r.Undoes, Run: r.Run, Step: r.Step, Identity: r.Identity, Scope: r.Scope, store: s}
	if r.Type == Intent || r.Type == Outcome || r.Type == Refusal {
		e.Type, e.lacksIntent = ActionEvent, r.Type == Outcome
	}
	if r.Type == Refusal {
		refusal := migrateRefusal(*r)
		e.Summary, e.Guard, e.Result = refusal.Summary, refusal.Guard, FormatRefusal(refusal.Guard, refusal.RefusalMessage)
		e.Duplicates = new(int64(0))
	}
	return e
}

func (e *Event) applyOutcome(r *Record) {
	// Pointers to copies let r be garbage collected.
	e.Ended, e.Status, e.Guard, e.Result = new(r.Time), r.Status, r.Guard, r.Summary
	e.Moved, e.Skipped, e.Duplicates, e.Remaining = r.Moved, r.Skipped, new(r.Duplicates), r.Remaining
	e.Leaves, e.Until = r.Leaves, r.Until
	if len(r.Others) > 0 {
		e.Others = r.Others
	}
}

// markMissingOutcome sets the status of an action without an outcome record to Running or Interrupted, and counts its ledger entries.
func (e *Event) markMissingOutcome() {
	e.Status, e.Result = Interrupted, "Its process ended without an outcome."
	if !e.store.isBundle() && isRunLockHeld(e.store.dir, e.ID) {
		e.Status, e.Result = Running, ""
	}
	for _, err := range e.store.readLines(buildLedgerPath(e.ID)) {
		debuglog.IgnoreError("read ledger", err)
		if err == nil {
			e.Moved++
		}
	}
	if e.Status == Interrupted && e.Moved > 0 {
		e.Result += fmt.Sprintf(" Its ledger lists %s; those in flight may have been duplicated.", text.FormatPlural(e.Moved, "message"))
	}
}

// ListRemainingResources describes the resources that the action created and that no logged undo has removed.
func (e *Event) ListRemainingResources() []string {
	if e.UndoneBy != "" || e.Undoes != "" {
		return nil
	}
	return FormatResources(e.Leaves)
}

// FindEvent returns the action or note whose ID equals or starts with id.
func (t *Timeline) FindEvent(id string) (*Event, error) {
	var matches []*Event
	for _, e := range t.Events {
		if e.ID == "" || e.Type == string(Step) {
			continue
		}
		if id != "" && strings.HasPrefix(e.ID, strings.ToLower(id)) {
			matches = append(matches, e)
		}
	}
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("the audit log has no action %q; run `spillway audit list` to see the IDs", id)
	case 1:
		return matches[0], nil
	}
	return nil, fmt.Errorf("%d action IDs start with %q; use a longer prefix", len(matches), id)
}

// LoadRecords reads the records of events, including Detail.
func LoadRecords(events ...*Event) (map[*Event][]Record, error) {
	records := map[*Event][]Record{}
	return records, visitRecordLines(events, func(e *Event, line []byte) error {
		r, err := decodeRecord(line, true)
		records[e] = append(records[e], r)
		return err
	})
}

// visitRecordLines calls visit with a copy of each log line of events, in log order.
func visitRecordLines(events []*Event, visit func(*Event, []byte) error) error {
	eventsByPosition := map[*Store]map[linePosition]*Event{}
	var stores []*Store
	for _, e := range events {
		if eventsByPosition[e.store] == nil {
			eventsByPosition[e.store] = map[linePosition]*Event{}
			stores = append(stores, e.store)
		}
		for _, position := range e.positions {
			eventsByPosition[e.store][position] = e
		}
	}
	for _, s := range stores {
		if err := s.visitLines(eventsByPosition[s], visit); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) visitLines(events map[linePosition]*Event, visit func(*Event, []byte) error) error {
	reader, err := s.openLogReader()
	if err != nil {
		return err
	}
	defer reader.close()
	if reader.file == nil {
		for line, err := range scanLog(reader, 0, func(*logLine[struct{}]) {}) {
			if err == nil && events[line.position] != nil {
				err = visit(events[line.position], bytes.Clone(line.Bytes))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	for _, position := range slices.SortedFunc(maps.Keys(events), func(a, b linePosition) int { return cmp.Compare(a.offset, b.offset) }) {
		line, err := reader.readLineAt(position)
		if err == nil {
			err = visit(events[position], line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
