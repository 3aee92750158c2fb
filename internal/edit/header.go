package edit

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
)

func (t *editor) editHeader(e *Edit, value expression.Value) (Change, error) {
	table, name := resolveHeader(t.outgoing.Headers, e.path.segments)
	previous := table[name]
	change := Change{Before: message.ToExpressionValue(previous), After: value}
	if value == nil {
		delete(table, name)
		return change, nil
	}
	template := previous
	if template == nil && e.shape.Variable == headersRoot {
		template = lookupHeader(t.fetched.Headers, e.shape.Segments)
	}
	converted, err := toFieldValue(value, template)
	table[name] = converted
	return change, err
}

// resolveHeader returns the table and the name that segments refer to. The dots are part of the name, unless only the first segment
// names an existing table. It replaces each nested table on the path with a copy, because the fetched message shares them.
func resolveHeader(table amqp.Table, segments []expression.Segment) (amqp.Table, string) {
	name := joinKeys(segments)
	_, exists := table[name]
	nested, isTable := table[segments[0].Key].(amqp.Table)
	if exists || !isTable {
		return table, name
	}
	copied := amqp.Table{}
	maps.Copy(copied, nested)
	table[segments[0].Key] = copied
	return resolveHeader(copied, segments[1:])
}

// lookupHeader returns the field value that an expression reads at segments, or nil if that is not in a table.
func lookupHeader(field any, segments []expression.Segment) any {
	for _, segment := range segments {
		table, _ := field.(amqp.Table)
		field = table[segment.Key]
	}
	return field
}

// toFieldValue converts value to an AMQP field value. It has the type of template, a field value or nil, if that represents it exactly.
func toFieldValue(value expression.Value, template any) (any, error) {
	switch typed := value.(type) {
	case nil, bool, time.Time:
		return value, nil
	case string:
		if _, isBytes := template.([]byte); isBytes {
			return []byte(typed), nil
		}
		return typed, nil
	case int:
		return convertNumber(int64(typed), template), nil
	case int64:
		return convertNumber(typed, template), nil
	case float64:
		if !isFinite(typed) {
			return nil, errNotFinite
		}
		return convertNumber(typed, template), nil
	case json.Number:
		return nil, errors.New("the integer does not fit in 64 bits; convert it with string()")
	case map[string]expression.Value:
		return toFieldTable(typed, template)
	}
	if list := reflect.ValueOf(value); list.Kind() == reflect.Slice {
		return toFieldArray(list, template)
	}
	return nil, fmt.Errorf("a header cannot hold a value of type %T; convert it with string()", value)
}

func toFieldTable(object map[string]expression.Value, template any) (amqp.Table, error) {
	templates, _ := template.(amqp.Table)
	table := make(amqp.Table, len(object))
	for key, element := range object {
		if len(key) > maxShortStringBytes {
			return nil, fmt.Errorf("a key is longer than the limit of %d bytes", maxShortStringBytes)
		}
		field, err := toFieldValue(element, templates[key])
		if err != nil {
			return nil, err
		}
		table[key] = field
	}
	return table, nil
}

func toFieldArray(list reflect.Value, template any) ([]any, error) {
	templates, _ := template.([]any)
	array := make([]any, list.Len())
	copy(array, templates)
	for i := range array {
		field, err := toFieldValue(list.Index(i).Interface(), array[i])
		if err != nil {
			return nil, err
		}
		array[i] = field
	}
	return array, nil
}

// convertNumber returns number in the type of template, or unchanged if that type cannot represent it exactly.
func convertNumber[T int64 | float64](number T, template any) any {
	switch typed := template.(type) {
	case int8, uint8, int16, uint16, int32, uint32, int64, float32, float64:
		converted := reflect.ValueOf(number).Convert(reflect.TypeOf(template))
		if converted.Convert(reflect.TypeFor[T]()).Interface() == number {
			return converted.Interface()
		}
	case amqp.Decimal:
		decimal := amqp.Decimal{Scale: typed.Scale, Value: int32(math.Round(float64(number) * math.Pow10(int(typed.Scale))))}
		if message.ToExpressionValue(decimal) == float64(number) {
			return decimal
		}
	}
	return number
}
