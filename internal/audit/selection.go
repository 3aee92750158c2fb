package audit

import (
	"errors"
	"fmt"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// selection chooses the events to decode. Its predicates run concurrently, and a nil predicate matches every record.
type selection struct {
	// matchesFirst must match the first record of an event.
	matchesFirst func(*recordHeader) bool
	// matchesAny must match at least one of its records. It is for the fields that an outcome replaces.
	matchesAny func(*recordHeader) bool
	// tailBytes, if it is not 0, restricts the scan to that many bytes at the end of a log that has random access.
	tailBytes int64
}

// classifiedRecord is the result of the concurrent work on one line.
type classifiedRecord struct {
	recordHeader
	matchesFirst, matchesAny bool
	// record is decoded in advance if both predicates match.
	record *Record
	err    error
}

func (s selection) classifyLine(line *logLine[classifiedRecord]) {
	c := &line.value
	c.recordHeader, c.err = parseHeader(line.Bytes)
	if c.err != nil {
		return
	}
	c.offset = line.position.offset
	c.matchesFirst = s.matchesFirst == nil || s.matchesFirst(&c.recordHeader)
	if c.matchesFirst || c.recordType == Outcome {
		c.matchesAny = s.matchesAny == nil || s.matchesAny(&c.recordHeader)
	}
	if c.matchesFirst && c.matchesAny {
		c.record, c.err = decodeTimelineRecord(line.Bytes)
	}
}

// readTimeline returns the selected events of stores and the actions that undo them. It may include other events.
// Each event equals the one that a read of every record gives, and memory is proportional to their number.
//
// One pass suffices if each action is selected at its intent, which precedes its outcome and its undo.
// Otherwise the pass is repeated with the action IDs that it has found.
func (s selection) readTimeline(stores ...*Store) (*Timeline, error) {
	actionIDs := map[string]bool{}
	for {
		previousIDCount := len(actionIDs)
		pass := selectionPass{selection: s, actionIDs: actionIDs, builder: newTimelineBuilder(len(stores)), isOutOfOrder: len(stores) > 1}
		for _, store := range stores {
			if err := pass.readStore(store); err != nil {
				return nil, err
			}
		}
		if !pass.isOutOfOrder || !pass.hasSkippedAction || len(actionIDs) == previousIDCount {
			return pass.builder.buildTimeline(), nil
		}
	}
}

// selectionPass is the state of one scan of the stores.
type selectionPass struct {
	selection selection
	builder   *timelineBuilder
	// actionIDs has the actions whose intent and outcome are decoded.
	actionIDs map[string]bool
	// isOutOfOrder is set if a record of a selected action, or its undo, may precede the record that selected it.
	isOutOfOrder     bool
	hasSkippedAction bool

	reader *logReader
	// skippedIntents has the unselected intents of the current store whose outcome has not been read, by ID.
	skippedIntents map[string]skippedIntent
}

type skippedIntent struct {
	position     linePosition
	matchesFirst bool
}

func (p *selectionPass) readStore(store *Store) error {
	reader, err := store.openLogReader()
	if err != nil {
		return err
	}
	defer reader.close()
	p.reader, p.skippedIntents = reader, map[string]skippedIntent{}
	var startOffset, previousSeq int64
	if p.selection.tailBytes > 0 {
		startOffset = max(reader.size-p.selection.tailBytes, 0)
	}
	invalidLineCount := 0
	for line, err := range scanLog(reader, startOffset, p.selection.classifyLine) {
		if err != nil {
			return err
		}
		err = p.addLine(line)
		if errors.Is(err, errNewerVersion) {
			return fmt.Errorf("%s: %w", store.Name, err)
		}
		if err != nil {
			debuglog.IgnoreError("decode audit record", err)
			invalidLineCount++
			continue
		}
		if line.value.recordType != Seal {
			p.builder.timeline.Unreadable += invalidLineCount
		}
		invalidLineCount = 0
		// A sequence number that does not increase indicates concatenated logs.
		p.isOutOfOrder = p.isOutOfOrder || line.value.seq <= previousSeq
		previousSeq = line.value.seq
	}
	return nil
}

// addLine adds the record of line to the timeline if it is selected. It returns an error if the line is not a valid record.
func (p *selectionPass) addLine(line *logLine[classifiedRecord]) (err error) {
	c := &line.value
	if c.err != nil {
		return c.err
	}
	if !p.selectRecord(c, line.position) {
		p.hasSkippedAction = p.hasSkippedAction || c.isIntentOrOutcome()
		return nil
	}
	if c.record == nil {
		c.record, err = decodeTimelineRecord(line.Bytes)
	}
	if err != nil {
		return err
	}
	if c.isIntentOrOutcome() {
		p.actionIDs[c.record.ID] = true
	}
	p.builder.addRecord(c.record, p.reader.store, line.position)
	return nil
}

// selectRecord reports whether c belongs in the timeline, and updates the state of the pass.
func (p *selectionPass) selectRecord(c *classifiedRecord, position linePosition) bool {
	switch {
	case !c.isIntentOrOutcome():
		return c.matchesFirst && c.matchesAny
	case p.actionIDs[string(c.id)]:
		return true
	case c.recordType == Outcome:
		isSelected := p.selectOutcome(c)
		p.isOutOfOrder = p.isOutOfOrder || isSelected
		return isSelected
	case c.matchesFirst && c.matchesAny || p.undoesSelectedAction(c):
		return true
	}
	p.skippedIntents[string(c.id)] = skippedIntent{position, c.matchesFirst}
	return false
}

// selectOutcome reports whether an outcome whose intent was not selected may belong to a selected event.
func (p *selectionPass) selectOutcome(c *classifiedRecord) bool {
	intent, hasIntent := p.skippedIntents[string(c.id)]
	if !hasIntent {
		return c.matchesAny && (c.matchesFirst || p.selection.matchesAny != nil) || p.undoesSelectedAction(c)
	}
	delete(p.skippedIntents, string(c.id))
	// If the intent is damaged, the outcome is the first record of its event.
	return c.matchesAny && (intent.matchesFirst || c.matchesFirst && !p.isKnownValid(intent.position))
}

func (p *selectionPass) undoesSelectedAction(c *classifiedRecord) bool {
	if len(p.actionIDs) == 0 {
		return false
	}
	undoneID := c.lookupField(undoesKey)
	return undoneID.Exists() && p.actionIDs[undoneID.Str]
}

// isKnownValid reports whether the line at position can be read again and is a valid record.
func (p *selectionPass) isKnownValid(position linePosition) bool {
	if p.reader.file == nil {
		return false
	}
	line, err := p.reader.readLineAt(position)
	if err == nil {
		_, err = decodeTimelineRecord(line)
	}
	debuglog.IgnoreError("decode skipped audit record", err)
	return err == nil
}
