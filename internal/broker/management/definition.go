package management

import (
	"maps"
	"math"
	"reflect"
)

// Definition is a queue's arguments or a policy's keys, decoded from JSON or converted from an amqp.Table.
type Definition map[string]any

// UnmarshalJSON accepts the [] that Erlang writes for an empty object.
func (d *Definition) UnmarshalJSON(data []byte) error {
	return unmarshalObject(data, (*map[string]any)(d))
}

// LookupString returns the value of key if it is a string.
func (d Definition) LookupString(key string) (string, bool) {
	s, ok := d[key].(string)
	return s, ok
}

// lookupInteger returns the value of key if it has any numeric type, clamped to math.MaxInt64.
func (d Definition) lookupInteger(key string) (int64, bool) {
	value := reflect.ValueOf(d[key])
	switch {
	case value.CanInt():
		return value.Int(), true
	case value.CanUint():
		return int64(min(value.Uint(), math.MaxInt64)), true
	case !value.CanFloat():
		return 0, false
	case value.Float() >= math.MaxInt64:
		return math.MaxInt64, true
	}
	return int64(value.Float()), true
}

// mergeOperatorDefinition combines a policy with an operator policy. For a number the lower limit
// applies, and for any other value the operator's.
func mergeOperatorDefinition(policy, operator Definition) Definition {
	if len(operator) == 0 {
		return policy
	}
	merged := Definition{}
	maps.Copy(merged, policy)
	maps.Copy(merged, operator)
	for key := range operator {
		policyValue, inPolicy := policy.lookupInteger(key)
		operatorValue, inOperator := operator.lookupInteger(key)
		if inPolicy && inOperator {
			merged[key] = selectLowerLimit(policyValue, operatorValue)
		}
	}
	return merged
}

// selectLowerLimit returns the lower of two limits, where a negative value means unlimited.
func selectLowerLimit(a, b int64) int64 {
	if a < 0 || b < 0 {
		return max(a, b)
	}
	return min(a, b)
}
