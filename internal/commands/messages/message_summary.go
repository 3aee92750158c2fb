package messages

import (
	"strings"
	"unicode/utf8"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxBodyPreviewLength, in characters, exceeds the width of a list column on a wide terminal.
const maxBodyPreviewLength = 300

// MessageSummary identifies a message in a list. Its fields are not escaped, and are "" if the message has no such value.
type MessageSummary struct {
	Fingerprint, MessageID, Origin string
	// BodyPreview is the start of a text body on one line, or the size of a binary body.
	BodyPreview string
}

// BuildSummary returns the summary of the message.
func (s MessageView) BuildSummary() MessageSummary {
	formatField := func(name string) string {
		if s.fields[name] == nil {
			return ""
		}
		return expression.Format(s.fields[name])
	}
	return MessageSummary{formatField("fingerprint"), formatField("message_id"), formatField("origin"), formatBodyPreview(s.body)}
}

func formatBodyPreview(body []byte) string {
	if !utf8.Valid(body) {
		return "(binary, " + text.FormatBytes(len(body)) + ")"
	}
	prefix := string(body[:min(len(body), utf8.UTFMax*maxBodyPreviewLength)])
	return text.Truncate(strings.Join(strings.Fields(prefix), " "), maxBodyPreviewLength)
}
