package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// recordHeader holds the leading fields of a record, which can be read without decoding its JSON. Its slices alias the line.
type recordHeader struct {
	offset     int64 // of its linePosition
	seq        int64
	time       time.Time
	recordType Type
	id         []byte
	// otherFields is the JSON text that follows id.
	otherFields []byte
}

// The keys for lookupField.
const (
	incidentKey = `,"incident":`
	actorKey    = `,"actor":`
	queueKey    = `,"queue":`
	othersKey   = `,"others":`
	undoesKey   = `,"undoes":`
	runKey      = `,"run":`
	untilKey    = `,"until":`
)

var (
	// canonicalPrefix starts every line that encodeLine writes.
	canonicalPrefix = `{"v":` + strconv.Itoa(Version) + `,"seq":`
	recordTypes     = []Type{Intent, Outcome, Verdict, Step, Refusal, Note, Seal}
	errMissingHash  = errors.New("the record has no hash")
)

// parseHeader returns the header of line. Only a line that lacks the layout of encodeLine is decoded, and so fully validated.
func parseHeader(line []byte) (recordHeader, error) {
	header, isCanonical := parseCanonicalHeader(line)
	if isCanonical {
		return header, nil
	}
	record, err := decodeTimelineRecord(line)
	if err != nil {
		return recordHeader{}, err
	}
	record.Detail = nil
	fields, err := json.Marshal(record)
	return recordHeader{seq: record.Seq, time: record.Time, recordType: record.Type, id: []byte(record.ID), otherFields: fields}, err
}

func parseCanonicalHeader(line []byte) (header recordHeader, isCanonical bool) {
	hashIndex := findHashIndex(line)
	if hashIndex < len(canonicalPrefix) || string(line[:len(canonicalPrefix)]) != canonicalPrefix {
		return header, false
	}
	rest := line[len(canonicalPrefix):hashIndex]
	for len(rest) > 0 && '0' <= rest[0] && rest[0] <= '9' {
		header.seq = 10*header.seq + int64(rest[0]-'0')
		rest = rest[1:]
	}
	_, rest, hasPrev := cutStringField(rest, `,"prev":"`)
	timeText, rest, hasTime := cutStringField(rest, `,"time":"`)
	typeText, rest, hasType := cutStringField(rest, `,"type":"`)
	if !hasPrev || !hasTime || !hasType || header.time.UnmarshalText(timeText) != nil {
		return header, false
	}
	for _, recordType := range recordTypes {
		if string(typeText) == string(recordType) {
			header.recordType = recordType
			break
		}
	}
	id, rest, hasID := cutStringField(rest, `,"id":"`)
	header.id, header.otherFields = id, rest
	isIDOptional := header.recordType == Verdict || header.recordType == Step || header.recordType == Seal
	return header, header.recordType != "" && (hasID || isIDOptional) && bytes.IndexByte(id, '\\') < 0
}

// cutStringField returns the bytes between prefix and the next quote, and those after that quote. If data lacks either, rest is data.
func cutStringField(data []byte, prefix string) (value, rest []byte, isFound bool) {
	if len(data) < len(prefix) || string(data[:len(prefix)]) != prefix {
		return nil, data, false
	}
	value = data[len(prefix):]
	quoteIndex := bytes.IndexByte(value, '"')
	if quoteIndex < 0 {
		return nil, data, false
	}
	return value[:quoteIndex], value[quoteIndex+1:], true
}

// lookupField returns the value of a field that follows id and precedes detail. key has the form `,"name":`.
// A quote inside a JSON string is escaped, so key cannot occur in a string.
func (h *recordHeader) lookupField(key string) gjson.Result {
	fields, _, _ := bytes.Cut(h.otherFields, []byte(detailKey))
	_, value, isFound := bytes.Cut(fields, []byte(key))
	if !isFound {
		return gjson.Result{}
	}
	return gjson.ParseBytes(value)
}

// isIntentOrOutcome reports whether the record can share an event with another record.
func (h *recordHeader) isIntentOrOutcome() bool {
	return h.recordType == Intent || h.recordType == Outcome
}

// decodeTimelineRecord decodes the fields of line that an Event requires.
func decodeTimelineRecord(line []byte) (*Record, error) {
	record, err := decodeRecord(line, false)
	if err == nil && record.isArchiveIntent() {
		record, err = decodeRecord(line, true)
	}
	if err == nil && record.Hash == "" {
		err = errMissingHash
	}
	if err != nil {
		return nil, err
	}
	return &record, nil
}
