package message

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// field returns one value of a message, or "" if it is absent.
type field func(*Message) string

// reset clears retry state in a message from Copy. It must not modify the body or a nested table in place, because Copy shares them.
type reset func(*Message) error

// readFrom returns "" for a nil field.
func (f field) readFrom(m *Message) string {
	if f == nil {
		return ""
	}
	return f(m)
}

// fromHeader reads the first of the named headers that is not empty.
func fromHeader(names ...string) field {
	return func(m *Message) string { return m.findFirstHeader(names...) }
}

// fromTable reads an entry of nested header tables.
func fromTable(keys ...string) field {
	return func(m *Message) string {
		value, _ := toString(lookupTableEntry(m.Headers, keys...))
		return value
	}
}

// fromJSON reads the string at a gjson path of the JSON text in document.
func fromJSON(document field, path string) field {
	// The clone lets a caller keep the value without keeping the document in memory.
	return convertField(document, func(jsonText string) string { return strings.Clone(gjson.Get(jsonText, path).Str) })
}

func convertField(source field, convert func(string) string) field {
	return func(m *Message) string { return convert(source(m)) }
}

// readBody returns the decompressed body, or "" if it cannot be decompressed.
func readBody(m *Message) string {
	body, err := m.DecodeBody()
	debuglog.IgnoreError("decode a body for its framework metadata", err)
	return string(body)
}

func deleteHeader(name string) reset {
	return func(m *Message) error {
		delete(m.Headers, name)
		return nil
	}
}

func deleteTableEntry(header, key string) reset {
	return func(m *Message) error {
		if table, isTable := m.Headers[header].(amqp.Table); isTable {
			table = maps.Clone(table)
			delete(table, key)
			m.Headers[header] = table
		}
		return nil
	}
}

// zeroHeader sets a counter to 0 if it is present.
func zeroHeader(name string) reset {
	return func(m *Message) error {
		if m.hasAnyHeader(name) {
			m.Headers[name] = int32(0)
		}
		return nil
	}
}

// zeroBodyField sets a counter in a JSON body to 0 if it is present. Every other byte of the decompressed body is kept.
func zeroBodyField(path string) reset {
	return func(m *Message) error {
		body, err := m.DecodeBody()
		if err != nil || gjson.GetBytes(body, path).Num == 0 {
			return err
		}
		body, err = sjson.SetBytes(body, path, 0)
		if err != nil {
			return err
		}
		return m.ReplaceBody(body)
	}
}

func matchAnyHeader(names ...string) func(*Message) bool {
	return func(m *Message) bool { return m.hasAnyHeader(names...) }
}

func (m *Message) hasAnyHeader(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return m.Headers[name] != nil })
}

func (m *Message) findFirstHeader(names ...string) string {
	for _, name := range names {
		if value, _ := m.LookupHeader(name); value != "" {
			return value
		}
	}
	return ""
}

// lookupTableEntry returns the value at keys in nested tables, or nil.
func lookupTableEntry(table amqp.Table, keys ...string) any {
	for _, key := range keys[:len(keys)-1] {
		table, _ = table[key].(amqp.Table)
	}
	return table[keys[len(keys)-1]]
}

// hasQueueSuffix also checks the routing key, which still names the dead-letter queue after a move to a holding queue.
func (m *Message) hasQueueSuffix(suffix string) bool {
	return strings.HasSuffix(m.Queue, suffix) || strings.HasSuffix(m.RoutingKey, suffix)
}

// maxFirstKeyBytes is the length of the body prefix in which hasFirstBodyKey looks for a key.
const maxFirstKeyBytes = 64

// hasFirstBodyKey reports, in constant time, whether the body starts as a JSON object with one of keys.
func (m *Message) hasFirstBodyKey(keys ...string) bool {
	rest, isObject := bytes.CutPrefix(bytes.TrimSpace(m.Body[:min(len(m.Body), maxFirstKeyBytes)]), []byte("{"))
	if !isObject {
		return false
	}
	rest, isQuoted := bytes.CutPrefix(bytes.TrimSpace(rest), []byte(`"`))
	firstKey, _, _ := bytes.Cut(rest, []byte(`"`))
	return isQuoted && slices.ContainsFunc(keys, func(key string) bool { return key == string(firstKey) })
}

// parseJSONBody returns the decompressed body as JSON. It does not validate it, because Python writes NaN and Infinity.
func (m *Message) parseJSONBody() gjson.Result { return gjson.Parse(readBody(m)) }

// parseValidJSON returns the zero result unless document is valid JSON. encoding/json also bounds the nesting depth.
func parseValidJSON(document string) gjson.Result {
	if !json.Valid([]byte(document)) {
		return gjson.Result{}
	}
	return gjson.Parse(document)
}

func hasStringFields(object gjson.Result, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return object.Get(name).Type != gjson.String })
}
