package expression

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Value is an operand or result: nil, a bool, a number, a string, a time, or a list or map of those.
type Value = any

// FromJSON decodes data into a Value. Integers keep their precision: each is an int, or a json.Number if it exceeds 64 bits.
func FromJSON(data []byte) (Value, error) {
	if !json.Valid(data) {
		return nil, errors.New("not JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var v Value
	err := decoder.Decode(&v)
	return convertJSONNumbers(v), err
}

// decodeJSONText implements $fromJSON(text), which replaces the builtin fromJSON because that rounds large integers.
func decodeJSONText(args ...Value) (Value, error) {
	document, isText := args[0].(string)
	if !isText {
		return nil, errors.New("the argument of fromJSON is not text")
	}
	return FromJSON([]byte(document))
}

// approximateNumber implements $approximate(value). It converts an integer that exceeds 64 bits to a float, and returns any other value unchanged.
func approximateNumber(args ...Value) (Value, error) {
	if number, isLarge := args[0].(json.Number); isLarge {
		return number.Float64()
	}
	return args[0], nil
}

func convertJSONNumbers(v Value) Value {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return int(n)
		}
		if !strings.ContainsAny(v.String(), ".eE") {
			return v
		}
		f, err := v.Float64()
		if err != nil { // the error is not logged, because it quotes message content
			slog.Debug("JSON number exceeds the float64 range")
		}
		return f
	case []Value:
		for i := range v {
			v[i] = convertJSONNumbers(v[i])
		}
	case map[string]Value:
		for k := range v {
			v[k] = convertJSONNumbers(v[k])
		}
	}
	return v
}

// Format returns v as plain text. It returns "" for nil.
func Format(v Value) string {
	switch v := v.(type) {
	case nil:
		return ""
	case string:
		return v
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case []Value, map[string]Value:
		data, err := json.Marshal(v)
		debuglog.IgnoreError("format value as JSON", err)
		return string(data)
	}
	return fmt.Sprint(v)
}

// FormatLiteral returns an expression literal for v.
func FormatLiteral(v Value) string {
	switch v := v.(type) {
	case nil:
		return "nil"
	case string, time.Time:
		return strconv.Quote(Format(v))
	}
	return Format(v)
}

// ToJSONValue returns a copy of v in which NaN, infinities and times are strings, so that it can be encoded as JSON.
func ToJSONValue(v Value) Value {
	switch v := v.(type) {
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	case time.Time:
		return Format(v)
	case []Value:
		list := make([]Value, len(v))
		for i := range v {
			list[i] = ToJSONValue(v[i])
		}
		return list
	case map[string]Value:
		object := make(map[string]Value, len(v))
		for key := range v {
			object[key] = ToJSONValue(v[key])
		}
		return object
	}
	return v
}
