package broker

import (
	"strings"
	"time"

	amqp10 "github.com/Azure/go-amqp"
)

// maxShortStringSize is the limit, in bytes, of an AMQP 0-9-1 property or header name.
const maxShortStringSize = 255

// listAMQP10OnlyFields names the fields of m that a move over AMQP 0-9-1 would drop or change.
// Each condition is one that the broker never produces when it converts an AMQP 0-9-1 message to AMQP 1.0.
func listAMQP10OnlyFields(m *amqp10.Message) []string {
	var fields []string
	addFieldIf := func(affected bool, name string) {
		if affected {
			fields = append(fields, name)
		}
	}
	if properties := m.Properties; properties != nil {
		addFieldIf(properties.Subject != nil, "subject")
		addFieldIf(properties.To != nil, "to")
		addFieldIf(properties.AbsoluteExpiryTime != nil, "absolute-expiry-time")
		addFieldIf(properties.GroupSequence != nil, "group-sequence")
		addFieldIf(properties.ReplyToGroupID != nil, "reply-to-group-id")
		addFieldIf(isAMQP10OnlyID(properties.MessageID), "message-id")
		addFieldIf(isAMQP10OnlyID(properties.CorrelationID), "correlation-id")
		addFieldIf(properties.ReplyTo != nil && strings.HasPrefix(*properties.ReplyTo, "/exchanges/"), "reply-to")
		addFieldIf(properties.CreationTime != nil && hasMilliseconds(*properties.CreationTime), "creation-time")
	}
	for name, value := range m.ApplicationProperties {
		// After a move, the broker delivers a header that starts with "x-" as an annotation.
		addFieldIf(isAMQP10OnlyValue(value) || len(name) > maxShortStringSize || strings.HasPrefix(name, "x-"), "application-properties")
	}
	addFieldIf(len(m.Data) > 1, "data sections")
	addFieldIf(len(m.Data) > 0 && len(m.Footer) > 0, "footer")
	return fields
}

// isAMQP10OnlyID is false for a UUID, which the broker converts to a URN and back.
func isAMQP10OnlyID(id any) bool {
	switch id := id.(type) {
	case uint64, []byte:
		return true
	case string:
		return len(id) > maxShortStringSize
	}
	return false
}

func isAMQP10OnlyValue(value any) bool {
	switch value := value.(type) {
	case uint64, amqp10.UUID:
		return true
	case time.Time:
		return hasMilliseconds(value)
	}
	return false
}

// hasMilliseconds reports whether an AMQP 0-9-1 timestamp, which counts seconds, would truncate timestamp.
// It ignores implausible years: a publisher that writes nanoseconds to an AMQP 0-9-1 timestamp
// overflows the broker's conversion to milliseconds.
func hasMilliseconds(timestamp time.Time) bool {
	return timestamp.Nanosecond() != 0 && timestamp.Year() >= 1970 && timestamp.Year() < 3000
}
