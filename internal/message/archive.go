package message

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const archiveVersion = 1

// archiveRecord is one line of an archive. Each line has its own version, so any subset of lines is a valid archive.
type archiveRecord struct {
	Version    int                    `json:"v"`
	Queue      string                 `json:"queue"`
	Exchange   taggedValue            `json:"exchange"`
	RoutingKey taggedValue            `json:"routing_key"`
	Properties map[string]taggedValue `json:"properties"`
	Headers    taggedTable            `json:"headers,omitempty"`
	Body       *string                `json:"body,omitempty"`
	BodyBase64 []byte                 `json:"body_base64,omitempty"`
}

// MarshalJSON encodes m as one line of an archive, and preserves the AMQP type of every value.
func (m *Message) MarshalJSON() ([]byte, error) {
	if m.Unreadable != "" {
		return nil, fmt.Errorf("the message cannot be archived without its headers: %s", m.Unreadable)
	}
	record := archiveRecord{Version: archiveVersion, Queue: m.Queue, Exchange: taggedValue{m.Exchange}, RoutingKey: taggedValue{m.RoutingKey},
		Properties: map[string]taggedValue{}, Headers: taggedTable(m.Headers)}
	properties := m.listTextProperties()
	for _, p := range properties[2:] {
		if *p.value != "" {
			record.Properties[p.name] = taggedValue{*p.value}
		}
	}
	if m.DeliveryMode != 0 {
		record.Properties["delivery_mode"] = taggedValue{int(m.DeliveryMode)}
	}
	if m.HasPriority || m.Priority != 0 {
		record.Properties["priority"] = taggedValue{int(m.Priority)}
	}
	if !m.Timestamp.IsZero() {
		record.Properties["timestamp"] = taggedValue{int(m.Timestamp.Unix())}
	}
	// A NUL byte indicates a binary body, and takes six bytes in a JSON string.
	if utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0 {
		record.Body = new(string(m.Body))
	} else {
		record.BodyBase64 = m.Body
	}
	var line bytes.Buffer
	line.Grow(len(m.Body)*3/2 + 512)
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(&record)
	return line.Bytes(), err
}

// ParseArchived decodes one record of an archive, with any indentation.
func ParseArchived(line []byte) (Message, error) {
	if !utf8.Valid(line) {
		return Message{}, errors.New("the message is not valid UTF-8; save the file as UTF-8")
	}
	var record archiveRecord
	// A restore reads each line twice, and this decoder is several times faster than encoding/json on long strings.
	if err := jsonv2.Unmarshal(line, &record, jsonv2.MatchCaseInsensitiveNames(true)); err != nil {
		return Message{}, translateDecodeError(err)
	}
	switch {
	case record.Version == 0:
		return Message{}, errors.New(`it has no "v" (Spillway), "payload" (management API) or "RoutingKey" (rabtap) field, so its format is unknown`)
	case record.Version != archiveVersion:
		return Message{}, fmt.Errorf("the message has format version %d, but this release reads version %d; upgrade Spillway", record.Version, archiveVersion)
	case (record.Body == nil) == (record.BodyBase64 == nil):
		return Message{}, errors.New(`the message must have exactly one of "body" and "body_base64"`)
	}
	m := Message{Queue: record.Queue}
	m.Headers = map[string]any(record.Headers)
	m.Body = record.BodyBase64
	if record.Body != nil {
		m.Body = []byte(*record.Body)
	}
	fields := map[string]taggedValue{"exchange": record.Exchange, "routing_key": record.RoutingKey}
	maps.Copy(fields, record.Properties)
	err := m.setProperties(fields)
	return m, err
}

// setProperties sets the exchange, the routing key and the properties in fields, which has their names in an archive.
func (m *Message) setProperties(fields map[string]taggedValue) error {
	properties := m.listTextProperties()
	for name, v := range fields {
		s, isText := v.value.(string)
		n, isNumber := v.value.(int64)
		i := slices.IndexFunc(properties[:], func(p textProperty) bool { return p.name == name })
		switch {
		case v.value == nil:
		case i >= 0 && isText && len(s) <= maxShortStringSize:
			*properties[i].value = s
		case name == "timestamp" && isNumber:
			m.Timestamp = time.Unix(n, 0)
		case name == "priority" && isNumber && n == int64(uint8(n)):
			m.Priority = uint8(n)
			m.HasPriority = true
		case name == "delivery_mode" && isNumber && n == int64(uint8(n)):
			m.DeliveryMode = uint8(n)
		default:
			return fmt.Errorf("property %q is unknown or has an invalid value", name)
		}
	}
	return nil
}

func translateDecodeError(err error) error {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%w at byte %d", e.Err, e.ByteOffset+1)
	}
	e, ok := errors.AsType[*jsonv2.SemanticError](err)
	switch {
	case !ok:
		return err
	case e.JSONPointer == "":
		return errors.New("the value is not a JSON object")
	case e.Err != nil:
		return fmt.Errorf("%q: %w", e.JSONPointer.LastToken(), e.Err)
	}
	return fmt.Errorf("%q has a value of the wrong type", e.JSONPointer.LastToken())
}
