package message

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/expression"
)

// RecordFormat identifies the tool that wrote a message as a JSON object.
type RecordFormat int

// The formats that restore reads.
const (
	FormatArchive    RecordFormat = iota
	FormatManagement              // an element of the management API's "Get messages" response
	FormatRabtap
)

// binaryHeaderPrefix precedes the base64 encoding of a header value that is not UTF-8, in the management API.
const binaryHeaderPrefix = "Not UTF-8, base64 is: "

// formatByMemberName has the member names that occur in only one format.
var formatByMemberName = map[string]RecordFormat{
	"v": FormatArchive, "payload": FormatManagement, "payload_bytes": FormatManagement, "RoutingKey": FormatRabtap, "DeliveryTag": FormatRabtap,
}

// DetectFormat returns the format of the JSON value record, or FormatArchive if no member name identifies one.
func DetectFormat(record []byte) RecordFormat {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(record), jsontext.AllowInvalidUTF8(true))
	start, err := decoder.ReadToken()
	isObject := start.Kind() == '{'
	for err == nil && isObject && decoder.PeekKind() == '"' {
		var name jsontext.Token
		name, err = decoder.ReadToken()
		if err != nil {
			break
		}
		if format, isKnown := formatByMemberName[name.String()]; isKnown {
			return format
		}
		err = decoder.SkipValue()
	}
	debuglog.IgnoreError("detect the format of a record", err)
	return FormatArchive
}

// ParseRecord decodes record, a JSON object in format f.
func (f RecordFormat) ParseRecord(record []byte) (Message, error) {
	switch f {
	case FormatManagement:
		return parseManagementRecord(record)
	case FormatRabtap:
		return parseRabtapRecord(record)
	default:
		return ParseArchived(record)
	}
}

type managementRecord struct {
	Exchange        string     `json:"exchange"`
	RoutingKey      string     `json:"routing_key"`
	Properties      plainTable `json:"properties"`
	Payload         *string    `json:"payload"`
	PayloadEncoding string     `json:"payload_encoding"`
	// PayloadBytes is the size of the body before the API applied its truncate parameter.
	PayloadBytes int `json:"payload_bytes"`
}

func parseManagementRecord(data []byte) (Message, error) {
	var record managementRecord
	if err := jsonv2.Unmarshal(data, &record); err != nil {
		return Message{}, translateDecodeError(err)
	}
	body, err := record.decodeBody()
	if err != nil {
		return Message{}, err
	}
	m := Message{Publishing: amqp.Publishing{Body: body}}
	fields := map[string]taggedValue{"exchange": {record.Exchange}, "routing_key": {record.RoutingKey}}
	for name, value := range record.Properties {
		switch name {
		case "headers":
			headers, err := toPlainTable(value)
			if err != nil {
				return Message{}, fmt.Errorf(`"headers": %w`, err)
			}
			m.setImportedHeaders(headers)
		case "cluster_id": // AMQP 0-9-1 reserves this property, and the client cannot publish it.
		default:
			fields[name] = taggedValue{value}
		}
	}
	err = m.setProperties(fields)
	return m, err
}

func (r *managementRecord) decodeBody() (body []byte, err error) {
	switch {
	case r.Payload == nil:
		return nil, errors.New(`the message has no "payload"`)
	case r.PayloadEncoding == "string":
		body = []byte(*r.Payload)
	case r.PayloadEncoding == "base64":
		body, err = base64.StdEncoding.DecodeString(*r.Payload)
	default:
		return nil, errors.New(`"payload_encoding" must be "string" or "base64"`)
	}
	if err != nil {
		return nil, fmt.Errorf(`"payload": %w`, err)
	}
	if len(body) < r.PayloadBytes {
		return nil, TruncatedPayloadError{ActualBytes: len(body), ExpectedBytes: r.PayloadBytes}
	}
	return body, nil
}

// TruncatedPayloadError means that a record of the management API has only the start of its body.
type TruncatedPayloadError struct{ ActualBytes, ExpectedBytes int }

func (e TruncatedPayloadError) Error() string {
	return fmt.Sprintf(`the payload is truncated: it has %d bytes, and "payload_bytes" is %d; export the messages again without "truncate", `+
		"or with `spillway archive`; if you shortened the payload yourself, delete \"payload_bytes\"", e.ActualBytes, e.ExpectedBytes)
}

// rabtapRecord has the member names that rabtap writes. An absent property is its zero value.
type rabtapRecord struct {
	Headers                                          plainTable
	Exchange, RoutingKey                             string
	ContentType, ContentEncoding, Type, Expiration   string
	MessageID, CorrelationID, ReplyTo, UserID, AppID string
	DeliveryMode, Priority                           uint8
	Timestamp                                        time.Time
	// Body is a base64 string, or null for an empty body.
	Body jsontext.Value
}

func parseRabtapRecord(data []byte) (Message, error) {
	var record rabtapRecord
	if err := jsonv2.Unmarshal(data, &record, jsonv2.MatchCaseInsensitiveNames(true)); err != nil {
		return Message{}, translateDecodeError(err)
	}
	m := Message{HasPriority: record.Priority != 0}
	if jsonv2.Unmarshal(record.Body, &m.Body) != nil {
		return Message{}, errors.New(`"Body" is missing, or is not base64`)
	}
	m.DeliveryMode, m.Priority, m.Timestamp = record.DeliveryMode, record.Priority, record.Timestamp
	m.setImportedHeaders(amqp.Table(record.Headers))
	err := m.setProperties(map[string]taggedValue{
		"exchange": {record.Exchange}, "routing_key": {record.RoutingKey}, "content_type": {record.ContentType},
		"content_encoding": {record.ContentEncoding}, "type": {record.Type}, "expiration": {record.Expiration}, "message_id": {record.MessageID},
		"correlation_id": {record.CorrelationID}, "reply_to": {record.ReplyTo}, "user_id": {record.UserID}, "app_id": {record.AppID},
	})
	return m, err
}

// setImportedHeaders sets headers without a quorum queue's delivery counts, and restores the timestamp type in x-death.
func (m *Message) setImportedHeaders(headers amqp.Table) {
	deleteDeliveryCounts(headers)
	entries, _ := headers["x-death"].([]any)
	for _, item := range entries {
		entry, _ := item.(amqp.Table)
		if diedAt := toTime(entry["time"]); !diedAt.IsZero() {
			entry["time"] = diedAt
		}
	}
	m.Headers = headers
}

// plainTable is an AMQP table in JSON without type names. An integer becomes an int64, and any other number a float64.
type plainTable amqp.Table

func (t *plainTable) UnmarshalJSON(data []byte) error {
	decoded, err := expression.FromJSON(data)
	if err != nil {
		return err
	}
	value, err := decodePlainValue(decoded)
	if err != nil {
		return err
	}
	table, err := toPlainTable(value)
	*t = plainTable(table)
	return err
}

// toPlainTable accepts null and [] as an empty table. The management API writes the latter.
func toPlainTable(value any) (amqp.Table, error) {
	table, isTable := value.(amqp.Table)
	list, isList := value.([]any)
	if isTable || value == nil || isList && len(list) == 0 {
		return table, nil
	}
	return nil, errors.New("the value must be an object")
}

func decodePlainValue(value any) (_ any, err error) {
	switch value := value.(type) {
	case int:
		return int64(value), nil
	case string:
		if encoded, isBinary := strings.CutPrefix(value, binaryHeaderPrefix); isBinary {
			return base64.StdEncoding.DecodeString(encoded)
		}
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = decodePlainValue(value[i])
		}
		return value, err
	case map[string]any:
		for name, item := range value {
			value[name], err = decodePlainValue(item)
			if err := cmp.Or(err, validateHeaderName(name)); err != nil {
				return nil, fmt.Errorf("%q: %w", name, err)
			}
		}
		return amqp.Table(value), nil
	}
	return value, nil
}
