package message

import (
	"bytes"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

// VariableTypes declares the message variables that an expression can use.
var VariableTypes = expression.VariableTypes{
	"headers": expression.Dynamic, "body": expression.Document, "size": expression.Number,
	"exchange": expression.Text, "routing_key": expression.Text,
	"message_id": expression.Dynamic, "correlation_id": expression.Dynamic, "content_type": expression.Text, "content_encoding": expression.Text,
	"type": expression.Text, "app_id": expression.Text, "user_id": expression.Text, "reply_to": expression.Text, "expiration": expression.Dynamic,
	"priority": expression.Number, "delivery_mode": expression.Number, "timestamp": expression.Dynamic,
	"origin": expression.Text, "reason": expression.Text, "error": expression.Text, "error_group": expression.Text,
	"died_at": expression.Dynamic, "replays": expression.Number, "fingerprint": expression.Text, "task": expression.Text, "task_id": expression.Text,
}

// BuildVariables returns the values of the variables in names. A property that is not set is nil.
// It calls parseFailure only for a variable that depends on the failure.
func (m *Message) BuildVariables(names []string, parseFailure func() Failure) map[string]expression.Value {
	variables := make(map[string]expression.Value, len(names))
	for _, name := range names {
		v := m.resolveVariable(name, parseFailure)
		if isUnsetVariable(name, v) {
			v = nil
		}
		variables[name] = v
	}
	return variables
}

// isUnsetVariable reports whether value means "not set". An exchange, a routing key and a body can be validly empty.
func isUnsetVariable(name string, value expression.Value) bool {
	if timestamp, isTime := value.(time.Time); isTime {
		return timestamp.IsZero()
	}
	return value == "" && name != "exchange" && name != "routing_key" && name != "body" && name != bodyTextName
}

func (m *Message) resolveVariable(name string, parseFailure func() Failure) expression.Value {
	switch name {
	case "headers":
		return toExpressionValue(m.Headers)
	case "body", bodyTextName:
		return m.resolveBodyVariable(name)
	case "size":
		return len(m.Body)
	case "priority":
		return int(m.Priority)
	case "delivery_mode":
		return int(m.DeliveryMode)
	case "timestamp":
		return m.Timestamp
	case "replays":
		return m.ReplayCount()
	case "fingerprint":
		return m.ComputeFingerprint()
	case "origin":
		return parseFailure().Queue
	case "reason":
		return parseFailure().Reason
	case "error":
		return parseFailure().Error
	case "error_group":
		return NormalizeErrorText(parseFailure().Error)
	case "task":
		return parseFailure().Task
	case "task_id":
		return parseFailure().TaskID
	case "died_at":
		return parseFailure().At
	}
	if property := m.LookupTextProperty(name); property != nil {
		return *property
	}
	return nil
}

// bodyTextName is the variable that replaces body where an expression requires a string.
const bodyTextName = "body" + expression.TextSuffix

// ByteOrderMark is the UTF-8 prefix that some publishers put before a JSON body.
const ByteOrderMark = "\ufeff"

// resolveBodyVariable returns the decompressed body: parsed if it is JSON, and otherwise as text.
// For bodyTextName, only a body that is one JSON string is parsed.
func (m *Message) resolveBodyVariable(name string) expression.Value {
	body, err := m.DecodeBody()
	if err != nil {
		return &expression.UnreadableError{Err: err}
	}
	document := bytes.TrimSpace(bytes.TrimPrefix(body, []byte(ByteOrderMark)))
	if name == bodyTextName && !bytes.HasPrefix(document, []byte(`"`)) {
		return string(body)
	}
	if parsed, err := expression.FromJSON(document); err == nil {
		return parsed
	}
	return string(body)
}

type textProperty struct {
	name  string
	value *string
}

func (m *Message) listTextProperties() [11]textProperty {
	return [...]textProperty{{"exchange", &m.Exchange}, {"routing_key", &m.RoutingKey},
		{"message_id", &m.MessageId}, {"correlation_id", &m.CorrelationId}, {"content_type", &m.ContentType},
		{"content_encoding", &m.ContentEncoding}, {"type", &m.Type}, {"app_id", &m.AppId}, {"user_id", &m.UserId},
		{"reply_to", &m.ReplyTo}, {"expiration", &m.Expiration}}
}

// LookupTextProperty returns the field of the string property called name, or nil if there is none.
func (m *Message) LookupTextProperty(name string) *string {
	for _, p := range m.listTextProperties() {
		if p.name == name {
			return p.value
		}
	}
	return nil
}

// ToExpressionValue converts a header value to the value that expressions read.
func ToExpressionValue(v any) expression.Value { return toExpressionValue(v) }

// toExpressionValue converts a header value to a type that expressions support. A byte array becomes a string.
func toExpressionValue(v any) expression.Value {
	switch v := v.(type) {
	case []byte:
		return string(v)
	case int8:
		return int(v)
	case uint8:
		return int(v)
	case int16:
		return int(v)
	case uint16:
		return int(v)
	case int32:
		return int(v)
	case uint32:
		return int(v)
	case int64:
		return int(v)
	case float32:
		return float64(v)
	case amqp.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case []any:
		list := make([]expression.Value, len(v))
		for i, item := range v {
			list[i] = toExpressionValue(item)
		}
		return list
	case amqp.Table:
		table := make(map[string]expression.Value, len(v))
		for key, item := range v {
			table[key] = toExpressionValue(item)
		}
		return table
	}
	return v
}
