package action

import (
	"strings"
	"unicode/utf8"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// maxDiffValueLength is the number of characters of a value that a plan shows.
	maxDiffValueLength = 120
	// diffContextBytes is the length of the common prefix that is kept before the first difference of two long values.
	diffContextBytes = 30
)

// MessageDiff is what --edit changes in one message.
type MessageDiff struct {
	MessageID   string      `json:"message_id,omitempty"`
	Fingerprint string      `json:"fingerprint"`
	Fields      []FieldDiff `json:"fields"`
}

// FieldDiff has the values at one path as literals, abbreviated if they are long. A value is nil if it is absent.
type FieldDiff struct {
	Path   string  `json:"path"`
	Before *string `json:"before"`
	After  *string `json:"after"`
}

// NewFieldDiff abbreviates before and after around their first difference. isChanged is false if they are equal.
func NewFieldDiff(path string, before, after *string) (diff FieldDiff, isChanged bool) {
	if before == nil || after == nil {
		return FieldDiff{path, abbreviateValue(before, 0), abbreviateValue(after, 0)}, before != after
	}
	start := 0
	if max(len(*before), len(*after)) > maxDiffValueLength {
		for start < min(len(*before), len(*after)) && (*before)[start] == (*after)[start] {
			start++
		}
		start = max(0, start-diffContextBytes)
		for start > 0 && !utf8.RuneStart((*before)[start]) {
			start--
		}
	}
	return FieldDiff{path, abbreviateValue(before, start), abbreviateValue(after, start)}, *before != *after
}

// abbreviateValue returns a copy of value from the byte offset start, or nil for nil.
func abbreviateValue(value *string, start int) *string {
	if value == nil {
		return nil
	}
	abbreviated := strings.Clone(text.Truncate((*value)[start:], maxDiffValueLength))
	if start > 0 {
		abbreviated = "…" + abbreviated
	}
	return &abbreviated
}

func (p *Plan) buildDiffRows() []Row {
	var rows []Row
	for _, diff := range p.Diffs {
		title := formatMessageName(diff.MessageID, diff.Fingerprint)
		rows = append(rows, Row{RowDiffTitle, "Edit", title})
		for _, field := range diff.Fields {
			if field.Before != nil {
				rows = append(rows, Row{RowDiffBefore, "", "- " + field.Path + ": " + *field.Before})
			}
			if field.After != nil {
				rows = append(rows, Row{RowDiffAfter, "", "+ " + field.Path + ": " + *field.After})
			}
		}
	}
	return rows
}

// omitContent returns a copy of p for the audit log, which must not contain message content.
func (p *Plan) omitContent() *Plan {
	logged := *p
	logged.Diffs, logged.Samples = nil, nil
	return &logged
}
