package management

import (
	"bytes"
	"encoding/json"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// decodeOptions are the rules of encoding/json, without its separate validation pass.
var decodeOptions = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))

// decodeResponse decodes data into v. It is about twice as fast as encoding/json, which matters for a list of all queues.
func decodeResponse[T any](data []byte, v *T) error { return jsonv2.Unmarshal(data, v, decodeOptions) }

// NullInt64 is a number that the broker may omit, or replace with null or a string.
type NullInt64 struct {
	Value int64
	Valid bool
}

// UnmarshalJSON decodes a number. Any other value sets Valid to false.
func (n *NullInt64) UnmarshalJSON(data []byte) error {
	number, err := json.Number(data).Float64()
	*n = NullInt64{int64(number), err == nil}
	return nil
}

// Ptr returns a pointer to the value, or nil if it is not valid.
func (n NullInt64) Ptr() *int64 {
	if !n.Valid {
		return nil
	}
	return &n.Value
}

// StringList is a list that the broker replaces with null or "" where it does not apply.
type StringList []string

// UnmarshalJSON decodes an array, and ignores any other value.
func (n *StringList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return nil
	}
	return decodeResponse(data, (*[]string)(n))
}

// unmarshalObject decodes data into v if it is a JSON object. Erlang encodes an empty object as [].
func unmarshalObject[T any](data []byte, v *T) error {
	if !bytes.HasPrefix(data, []byte("{")) {
		return nil
	}
	return decodeResponse(data, v)
}

// Ref names another object.
type Ref struct {
	Name string `json:"name"`
}

// UnmarshalJSON accepts the [] that the broker returns for an object that has no statistics yet.
func (r *Ref) UnmarshalJSON(data []byte) error {
	type withoutMethods Ref
	return unmarshalObject(data, (*withoutMethods)(r))
}

// ChannelRef names a consumer's channel and connection.
type ChannelRef struct {
	Name       string `json:"name"`
	Connection string `json:"connection_name"`
	User       string `json:"user"`
}

// UnmarshalJSON accepts the [] that the broker returns for a channel that has no statistics yet.
func (r *ChannelRef) UnmarshalJSON(data []byte) error {
	type withoutMethods ChannelRef
	return unmarshalObject(data, (*withoutMethods)(r))
}
