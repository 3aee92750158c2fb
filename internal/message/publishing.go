package message

import (
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/amqpframe"
)

// fixedHeaderSize covers a content header's class (2 bytes), weight (2), body size (8) and property flags (2).
const fixedHeaderSize = 14

// ToPublishing returns the value to publish for m. It must be published on a channel of an amqpconn.Conn:
// an explicit priority of 0 is passed as a marker header, which only that connection converts to the property.
func (m *Message) ToPublishing() amqp.Publishing {
	publishing := m.Publishing
	if m.HasPriority && m.Priority == 0 {
		publishing.Headers = make(amqp.Table, len(m.Headers)+1)
		maps.Copy(publishing.Headers, m.Headers)
		publishing.Headers[amqpframe.ZeroPriorityHeader] = nil
	}
	return publishing
}

// HeaderFrameSize is the size in bytes, frame overhead included, of the content header frame
// that the broker receives when m is published. It does not allocate.
func (m *Message) HeaderFrameSize() int {
	size := amqpframe.Overhead + fixedHeaderSize
	for _, property := range [...]string{m.ContentType, m.ContentEncoding, m.CorrelationId, m.ReplyTo, m.Expiration, m.MessageId, m.Type, m.UserId, m.AppId} {
		if property != "" {
			size += 1 + len(property)
		}
	}
	if len(m.Headers) > 0 {
		size += computeValueSize(m.Headers)
	}
	if m.DeliveryMode != 0 {
		size++
	}
	if m.HasPriority || m.Priority != 0 {
		size++
	}
	if !m.Timestamp.IsZero() {
		size += 8
	}
	return size
}

// computeValueSize returns the encoded size in bytes of a field value, without its type tag.
func computeValueSize(value any) int {
	const lengthSize = 4
	switch value := value.(type) {
	case bool, int8, uint8:
		return 1
	case int16, uint16:
		return 2
	case int, int32, uint32, float32:
		return 4
	case amqp.Decimal:
		return 5
	case int64, float64, time.Time:
		return 8
	case string:
		return lengthSize + len(value)
	case []byte:
		return lengthSize + len(value)
	case []any:
		size := lengthSize
		for _, element := range value {
			size += 1 + computeValueSize(element)
		}
		return size
	case amqp.Table:
		size := lengthSize
		for key, element := range value {
			size += 1 + len(key) + 1 + computeValueSize(element)
		}
		return size
	}
	return 0
}
