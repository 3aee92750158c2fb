package message

// IsAMQP10 reports whether the delivery shows that the broker converted m from AMQP 1.0, so that republishing it
// over AMQP 0-9-1 may drop fields. A false result is inconclusive: RabbitMQ 4 does not record the conversion
// on a message with a data section and an ordinary id.
func (m *Message) IsAMQP10() bool {
	// RabbitMQ 3 stores the encoded AMQP 1.0 sections in these headers, which a move preserves.
	for _, name := range [...]string{"x-amqp-1.0-properties", "x-amqp-1.0-app-properties", "x-amqp-1.0-message-annotations"} {
		if m.Headers[name] != nil {
			return false
		}
	}
	// The broker sets this type for a body of amqp-value or amqp-sequence sections, which start with a described type.
	return m.Type == "amqp-1.0" && len(m.Body) > 0 && m.Body[0] == 0
}
