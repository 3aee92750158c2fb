package expression

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strconv"
	"time"

	"github.com/expr-lang/expr/vm/runtime"
)

// lookupField implements $field(container, key). It returns nil where container has no such key or index.
func lookupField(args ...Value) (Value, error) {
	object, isObject := args[0].(map[string]Value)
	if isObject {
		key, _ := args[1].(string)
		return object[key], nil
	}
	// Builtins such as split and groupBy return other slice and map types.
	container, key := reflect.ValueOf(args[0]), reflect.ValueOf(args[1])
	switch {
	case container.Kind() == reflect.Slice && key.CanInt():
		index, length := int(key.Int()), container.Len()
		if index >= -length && index < length {
			return container.Index((index + length) % length).Interface(), nil
		}
	case container.Kind() == reflect.Map && key.IsValid() && key.Type().AssignableTo(container.Type().Key()):
		element := container.MapIndex(key)
		if element.IsValid() {
			return element.Interface(), nil
		}
	}
	return nil, nil
}

// normalizeInteger converts the integer types that methods of time.Time return to int, and an integer that exceeds 64 bits to its digits.
func normalizeInteger(value Value) Value {
	switch number := value.(type) {
	case int64:
		return int(number)
	case json.Number:
		return number.String()
	case time.Month:
		return int(number)
	case time.Weekday:
		return int(number)
	}
	return value
}

var comparisonOperators = map[string]func(order int) bool{
	"==": func(o int) bool { return o == 0 },
	"!=": func(o int) bool { return o != 0 },
	"<":  func(o int) bool { return o < 0 },
	"<=": func(o int) bool { return o <= 0 },
	">":  func(o int) bool { return o > 0 },
	">=": func(o int) bool { return o >= 0 },
}

func compareValues(args ...Value) (Value, error) {
	operator, _ := args[0].(string)
	a, b := normalizeInteger(args[1]), normalizeInteger(args[2])
	if a == nil || b == nil {
		return false, nil
	}
	if o, ok := compareLargeIntegers(args[1], args[2]); ok {
		return comparisonOperators[operator](o), nil
	}
	if o, ok := compareOrdered(a, b); ok {
		return comparisonOperators[operator](o), nil
	}
	if o, ok := compareOrdered(b, a); ok {
		return comparisonOperators[operator](-o), nil
	}
	equal := runtime.Equal(a, b)
	return operator == "==" && equal || operator == "!=" && !equal, nil
}

// compareLargeIntegers compares a and b exactly if both are integers that exceed 64 bits.
func compareLargeIntegers(a, b Value) (int, bool) {
	left, isLeftLarge := a.(json.Number)
	right, isRightLarge := b.(json.Number)
	if !isLeftLarge || !isRightLarge {
		return 0, false
	}
	// JSON integers have no leading zeros, so the longer one has the greater magnitude.
	order := cmp.Or(cmp.Compare(len(left), len(right)), cmp.Compare(left, right))
	switch isLeftNegative, isRightNegative := left[0] == '-', right[0] == '-'; {
	case isLeftNegative && isRightNegative:
		return -order, true
	case isLeftNegative:
		return -1, true
	case isRightNegative:
		return 1, true
	}
	return order, true
}

// compareOrdered compares two values of the same kind. A string that is compared with a number or a time is parsed as one, because
// many publishers write every header as a string.
func compareOrdered(a, b Value) (int, bool) {
	switch a := a.(type) {
	case string:
		b, ok := b.(string)
		return cmp.Compare(a, b), ok
	case int:
		if s, ok := b.(string); ok {
			if n, err := strconv.Atoi(s); err == nil {
				b = n
			}
		}
		if b, ok := b.(int); ok {
			return cmp.Compare(a, b), true
		}
		return compareOrdered(float64(a), b)
	case float64:
		switch b := b.(type) {
		case float64:
			return cmp.Compare(a, b), true
		case int:
			return cmp.Compare(a, float64(b)), true
		case string:
			f, err := strconv.ParseFloat(b, 64)
			return cmp.Compare(a, f), err == nil
		}
	case time.Duration:
		b, ok := b.(time.Duration)
		return cmp.Compare(a, b), ok
	case time.Time:
		if s, ok := b.(string); ok {
			t, ok := ParseTime(s, time.UTC)
			return a.Compare(t), ok
		}
		b, ok := b.(time.Time)
		return a.Compare(b), ok
	}
	return 0, false
}

var timeLayouts = []string{
	time.RFC3339Nano, "2006-01-02T15:04:05.999999999", "2006-01-02 15:04:05.999999999", "2006-01-02T15:04", "2006-01-02 15:04", time.DateOnly,
}

// ParseTime parses a date with an optional time. location applies if s has no time zone.
func ParseTime(s string, location *time.Location) (time.Time, bool) {
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, s, location); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
