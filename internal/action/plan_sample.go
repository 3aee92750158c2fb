package action

// MessageSample identifies a message that an action would take.
type MessageSample struct {
	Fingerprint string `json:"fingerprint"`
	MessageID   string `json:"message_id,omitempty"`
	// Body is the start of the decoded body.
	Body string `json:"body"`
}

// FormatName returns the message's ID, or its fingerprint if it has none.
func (s MessageSample) FormatName() string { return formatMessageName(s.MessageID, s.Fingerprint) }

func formatMessageName(messageID, fingerprint string) string {
	if messageID == "" {
		return "message with fingerprint " + fingerprint
	}
	return "message " + messageID
}

func (p *Plan) buildSampleRows() []Row {
	var rows []Row
	for _, sample := range p.Samples {
		rows = append(rows, Row{RowSample, "Takes", sample.FormatName() + ": " + sample.Body})
	}
	return rows
}
