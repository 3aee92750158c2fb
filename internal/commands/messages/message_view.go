package messages

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

// These bound the text that a terminal shows for one message.
const (
	fieldNameWidth     = 18
	maxFieldLength     = 4000
	maxShownBodyLength = 16 << 10
	// maxIndentedBodyBytes bounds the time that is spent on indenting a JSON body.
	maxIndentedBodyBytes = 16 * maxShownBodyLength
	maxHexDumpBytes      = 256
)

// MessageView is a message with the variables that expressions can use, and its body.
type MessageView struct {
	fields map[string]expression.Value
	// body is decompressed, unless the field body_error says why it cannot be.
	body []byte
}

func newMessageView(m *message.Message, fields map[string]expression.Value) MessageView {
	body, err := m.DecodeBody()
	if err != nil {
		body, fields["body_error"] = m.Body, err.Error()
	}
	return MessageView{fields, body}
}

// MarshalJSON embeds a JSON body, encodes a text body as a string, and encodes any other body as body_base64.
func (s MessageView) MarshalJSON() ([]byte, error) {
	fields, _ := expression.ToJSONValue(s.fields).(map[string]expression.Value)
	switch {
	case !utf8.Valid(s.body):
		fields["body"], fields["body_base64"] = nil, s.body
	case json.Valid(s.body):
		fields["body"] = json.RawMessage(s.body)
	default:
		fields["body"] = string(s.body)
	}
	return json.Marshal(fields)
}

// FormatLines formats the message for a terminal, with control characters escaped.
func (s MessageView) FormatLines() []string {
	var lines []string
	appendField := func(name string, v expression.Value) {
		for i, line := range strings.Split(text.EscapeMultiline(text.Truncate(expression.Format(expression.ToJSONValue(v)), maxFieldLength)), "\n") {
			if i > 0 {
				name = ""
			}
			lines = append(lines, name+strings.Repeat(" ", max(2, fieldNameWidth-len(name)))+line)
		}
	}
	for _, name := range []string{"message_id", "correlation_id", "task", "task_id", "origin", "reason", "error", "died_at", "exchange", "routing_key",
		"type", "content_type", "content_encoding", "timestamp", "priority", "expiration", "reply_to", "app_id", "user_id", "fingerprint", "body_error"} {
		if v := s.fields[name]; v != nil && v != "" && v != 0 {
			appendField(name, v)
		}
	}
	headers, _ := s.fields["headers"].(map[string]expression.Value)
	if len(headers) > 0 {
		lines = append(lines, "headers")
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if !strings.HasPrefix(name, "x-first-death-") && !strings.HasPrefix(name, "x-last-death-") { // x-death has the same values.
			appendField("  "+text.EscapeControlChars(name), headers[name])
		}
	}
	lines = append(lines, "body              "+text.FormatBytes(len(s.body)))
	return append(lines, strings.Split(text.EscapeMultiline(text.Truncate(strings.TrimRight(formatBody(s.body), "\n"), maxShownBodyLength)), "\n")...)
}

// formatBody returns a JSON body indented, the start of a text body, or a hex dump of the start of any other.
func formatBody(body []byte) string {
	var indented bytes.Buffer
	switch {
	case len(body) <= maxIndentedBodyBytes && json.Indent(&indented, body, "", "  ") == nil:
		return indented.String()
	case utf8.Valid(body):
		return string(body[:min(len(body), utf8.UTFMax*maxShownBodyLength)])
	}
	return hex.Dump(body[:min(len(body), maxHexDumpBytes)])
}
