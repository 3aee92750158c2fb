package message

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
)

// taggedValue is an AMQP field value in JSON. Strings, booleans, void and arrays use their JSON types.
// Every other value is an object whose only key is the type name, as in {"int32": 7}.
type taggedValue struct{ value any }

// taggedTable is an AMQP table whose values are encoded as taggedValue.
type taggedTable amqp.Table

// base64KeyPrefix precedes the base64 encoding of a key that is not UTF-8, or that itself starts with this prefix.
const base64KeyPrefix = "base64:"

func (t taggedValue) MarshalJSON() ([]byte, error) { return json.Marshal(encodeTaggedValue(t.value)) }
func (t taggedTable) MarshalJSON() ([]byte, error) {
	return json.Marshal(encodeTaggedTable(amqp.Table(t)))
}

func (t *taggedValue) UnmarshalJSON(data []byte) error {
	if data[0] == '"' { // fast path for strings, the most common type
		s, err := jsontext.AppendUnquote(nil, data)
		t.value = string(s)
		return err
	}
	v, err := expression.FromJSON(data)
	if err == nil {
		t.value, err = decodeTaggedValue(v)
	}
	return err
}

func (t *taggedTable) UnmarshalJSON(data []byte) error {
	v, err := expression.FromJSON(data)
	if err != nil || v == nil {
		return err
	}
	table, err := decodeTaggedTable(v)
	*t = taggedTable(table)
	return err
}

func encodeTaggedTable(table amqp.Table) map[string]any {
	out := make(map[string]any, len(table))
	for key, v := range table {
		if !utf8.ValidString(key) || strings.HasPrefix(key, base64KeyPrefix) {
			key = base64KeyPrefix + base64.StdEncoding.EncodeToString([]byte(key))
		}
		out[key] = encodeTaggedValue(v)
	}
	return out
}

func encodeTaggedValue(v any) any {
	wrapWithType := func(name string, value any) any { return map[string]any{name: value} }
	// A number that jq would round, or that JSON cannot represent, is encoded as a string.
	switch v := v.(type) {
	case string:
		if !utf8.ValidString(v) {
			return wrapWithType("string_base64", []byte(v))
		}
	case []byte:
		return wrapWithType("bytes", base64.StdEncoding.EncodeToString(v))
	case int8, uint8, int16, uint16, int32, uint32:
		return wrapWithType(fmt.Sprintf("%T", v), v)
	case int64:
		return wrapWithType("int64", strconv.FormatInt(v, 10))
	case float32:
		if math.IsNaN(float64(v)) {
			return wrapWithType("float32_bits", strconv.FormatUint(uint64(math.Float32bits(v)), 16))
		}
		return wrapWithType("float32", strconv.FormatFloat(float64(v), 'g', -1, 32))
	case float64:
		if math.IsNaN(v) {
			return wrapWithType("float64_bits", strconv.FormatUint(math.Float64bits(v), 16))
		}
		return wrapWithType("float64", strconv.FormatFloat(v, 'g', -1, 64))
	case amqp.Decimal:
		return wrapWithType("decimal", fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case time.Time:
		return wrapWithType("timestamp", strconv.FormatInt(v.Unix(), 10))
	case amqp.Table:
		return wrapWithType("table", encodeTaggedTable(v))
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = encodeTaggedValue(item)
		}
		return list
	}
	return v
}

func decodeTaggedTable(v any) (amqp.Table, error) {
	object, ok := v.(map[string]any)
	if !ok {
		return nil, errors.New("a table must be an object")
	}
	table := make(amqp.Table, len(object))
	for key, item := range object {
		var err error
		if encodedKey, ok := strings.CutPrefix(key, base64KeyPrefix); ok {
			var raw []byte
			raw, err = base64.StdEncoding.DecodeString(encodedKey)
			key = string(raw)
		}
		if err == nil {
			err = validateHeaderName(key)
		}
		if err == nil {
			table[key], err = decodeTaggedValue(item)
		}
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", key, err)
		}
	}
	return table, nil
}

func validateHeaderName(name string) error {
	if len(name) > maxShortStringSize {
		return fmt.Errorf("the name exceeds the limit of %d bytes", maxShortStringSize)
	}
	return nil
}

func decodeTaggedValue(v any) (_ any, err error) {
	switch v := v.(type) {
	case int:
		return int64(v), nil
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = decodeTaggedValue(v[i])
		}
		return v, err
	case map[string]any:
		for name, value := range v {
			if len(v) > 1 {
				break
			} else if name == "table" {
				return decodeTaggedTable(value)
			}
			return decodeTaggedScalar(name, expression.Format(value))
		}
		return nil, errors.New(`an object must have one key, which names its type, as in {"int32": 7}`)
	}
	return v, nil
}

func parseInteger[T int8 | uint8 | int16 | uint16 | int32 | uint32 | int64](s string) (T, error) {
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil || int64(T(n)) != n {
		return 0, fmt.Errorf("%q is not a valid %T", s, T(0))
	}
	return T(n), nil
}

func decodeTaggedScalar(name, s string) (any, error) {
	switch name {
	case "string_base64":
		raw, err := base64.StdEncoding.DecodeString(s)
		return string(raw), err
	case "bytes":
		return base64.StdEncoding.DecodeString(s)
	case "int8":
		return parseInteger[int8](s)
	case "uint8":
		return parseInteger[uint8](s)
	case "int16":
		return parseInteger[int16](s)
	case "uint16":
		return parseInteger[uint16](s)
	case "int32":
		return parseInteger[int32](s)
	case "uint32":
		return parseInteger[uint32](s)
	case "int64":
		return parseInteger[int64](s)
	case "timestamp":
		n, err := parseInteger[int64](s)
		return time.Unix(n, 0), err
	case "float32":
		f, err := strconv.ParseFloat(s, 32)
		return float32(f), err
	case "float64":
		return strconv.ParseFloat(s, 64)
	case "float32_bits":
		bits, err := strconv.ParseUint(s, 16, 32)
		return math.Float32frombits(uint32(bits)), err
	case "float64_bits":
		bits, err := strconv.ParseUint(s, 16, 64)
		return math.Float64frombits(bits), err
	case "decimal":
		digits, scaleText, _ := strings.Cut(s, "e-")
		value, err := parseInteger[int32](digits)
		scale, scaleErr := parseInteger[uint8](scaleText)
		return amqp.Decimal{Scale: scale, Value: value}, errors.Join(err, scaleErr)
	}
	return nil, fmt.Errorf("%q is not a supported type name", name)
}
