package edit

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

// maxExpirationMillis is ten years, above which RabbitMQ closes the channel.
const maxExpirationMillis = 315_360_000_000

// propertyNames are the targets other than body and headers.
var propertyNames = []string{"routing_key", "message_id", "correlation_id", "content_type", "content_encoding", "type", "app_id", "user_id",
	"reply_to", "expiration", "priority", "delivery_mode", "timestamp"}

func (t *editor) editProperty(name string, value expression.Value) (Change, error) {
	before := t.readProperty(name)
	err := t.setProperty(name, value)
	return Change{Before: before, After: t.readProperty(name)}, err
}

// readProperty returns nil for a property that is not set, and for an empty routing key.
func (t *editor) readProperty(name string) expression.Value {
	value := t.outgoing.BuildVariables([]string{name}, nil)[name]
	if value == "" || value == 0 && (name != "priority" || !t.outgoing.HasPriority) {
		return nil
	}
	return value
}

func (t *editor) setProperty(name string, value expression.Value) error {
	m := t.outgoing
	switch name {
	case "priority":
		priority, err := toInteger(value, 0, math.MaxUint8)
		m.Priority, m.HasPriority = uint8(priority), value != nil
		return err
	case "delivery_mode":
		mode, err := toInteger(value, int64(amqp.Transient), int64(amqp.Persistent))
		m.DeliveryMode = uint8(mode)
		return err
	case "timestamp":
		timestamp, err := toTimestamp(value)
		m.Timestamp = timestamp
		return err
	case "expiration":
		if _, err := toInteger(value, 0, maxExpirationMillis); err != nil {
			return err
		}
	}
	content, err := toShortString(value)
	*m.LookupTextProperty(name) = content
	return err
}

// toInteger converts a whole number or its decimal text. It returns 0 for nil.
func toInteger(value expression.Value, minimum, maximum int64) (int64, error) {
	if value == nil {
		return 0, nil
	}
	number, err := strconv.ParseInt(expression.Format(value), 10, 64)
	if err != nil || number < minimum || number > maximum {
		return 0, fmt.Errorf("the value must be an integer from %d to %d", minimum, maximum)
	}
	return number, nil
}

// toTimestamp converts a time, its text, or Unix seconds. It returns the zero time for nil.
func toTimestamp(value expression.Value) (time.Time, error) {
	if value == nil {
		return time.Time{}, nil
	}
	if parsed, isTime := expression.ParseTime(expression.Format(value), time.UTC); isTime {
		value = parsed.Unix()
	}
	seconds, err := toInteger(value, 0, math.MaxInt64)
	if err != nil {
		return time.Time{}, fmt.Errorf("%w, in Unix seconds, or a time since 1970", err)
	}
	return time.Unix(seconds, 0), nil
}

// toShortString converts text, a number or a time. It returns "" for nil.
func toShortString(value expression.Value) (string, error) {
	switch typed := value.(type) {
	case nil, string, int, int64, json.Number, time.Time:
	case float64:
		if !isFinite(typed) {
			return "", errNotFinite
		}
	default:
		return "", fmt.Errorf("the value must be text or a number, and is of type %T", value)
	}
	content := expression.Format(value)
	if len(content) > maxShortStringBytes {
		return "", fmt.Errorf("the value is longer than the limit of %d bytes", maxShortStringBytes)
	}
	return content, nil
}
