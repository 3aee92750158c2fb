package message

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/tidwall/gjson"
)

// ErrInvalidEnvelope is wrapped by the error of ParseFailure for an error envelope whose original message cannot be restored.
var ErrInvalidEnvelope = errors.New("the original message cannot be restored from its error envelope")

// maxHeaderDepth bounds the nesting of the header values that are restored from JSON.
const maxHeaderDepth = 32

// Envelope is the message from which another was unwrapped, with the failure that it records.
type Envelope struct {
	message *Message
	failure Failure
	// header is the framework's envelopeHeader.
	header string
}

// UnwrapEnvelope returns the original message if m is a valid error envelope, and otherwise m.
// The original has the failure, the fingerprint and the headers of the envelope, besides its own headers.
func (m *Message) UnwrapEnvelope() *Message {
	if original, _ := m.parseEnvelope(); original != nil { // ParseFailure reports the error.
		return original
	}
	return m
}

// parseEnvelope returns the original message, or nil if m is not an envelope.
func (m *Message) parseEnvelope() (*Message, error) {
	if m.Envelope != nil {
		return nil, nil
	}
	for i := range frameworks {
		fw := &frameworks[i]
		if fw.unwrap == nil || !fw.detect(m) {
			continue
		}
		if death, _ := m.parseXDeath(); death.isConsumerFailure() {
			return nil, nil // A consumer of envelopes has rejected it, and expects the envelope again.
		}
		original, failure, err := fw.unwrap(m)
		if err == nil {
			err = original.validateShortStrings()
		}
		if err != nil {
			return nil, fmt.Errorf("%w (%s: %w)", ErrInvalidEnvelope, fw.name, err)
		}
		failure.Reason = fw.name
		original.Envelope = &Envelope{message: m, failure: failure, header: fw.envelopeHeader}
		maps.Copy(original.Headers, m.Headers)
		return &original, nil
	}
	return nil, nil
}

func (m *Message) validateShortStrings() error {
	for _, property := range m.listTextProperties() {
		if len(*property.value) > maxShortStringSize {
			return fmt.Errorf("%s exceeds %d bytes", property.name, maxShortStringSize)
		}
	}
	return nil
}

// headerDecoder converts the JSON in which an envelope stores headers to AMQP values. err is set after an invalid value.
type headerDecoder struct {
	// decodeTyped, if set, converts an object that has a type annotation, and returns false for any other.
	decodeTyped func(d *headerDecoder, object gjson.Result) (any, bool)
	depth       int
	err         error
}

// decodeTable returns an empty table if object is not a JSON object.
func (d *headerDecoder) decodeTable(object gjson.Result) amqp.Table {
	table := amqp.Table{}
	for name, value := range object.Map() {
		if len(name) > maxShortStringSize {
			d.err = fmt.Errorf("a header name exceeds %d bytes", maxShortStringSize)
		}
		table[name] = d.decodeValue(value)
	}
	return table
}

func (d *headerDecoder) decodeValue(value gjson.Result) any {
	if d.depth >= maxHeaderDepth {
		d.err = fmt.Errorf("a header is nested more than %d levels deep", maxHeaderDepth)
		return nil
	}
	d.depth++
	defer func() { d.depth-- }()
	switch {
	case value.IsArray():
		list := []any{}
		for _, element := range value.Array() {
			list = append(list, d.decodeValue(element))
		}
		return list
	case value.IsObject():
		if d.decodeTyped != nil {
			if typed, isTyped := d.decodeTyped(d, value); isTyped {
				return typed
			}
		}
		return d.decodeTable(value)
	case value.Type != gjson.Number || strings.ContainsAny(value.Raw, ".eE"):
		return value.Value()
	case math.Abs(value.Num) <= math.MaxInt32:
		return int32(value.Int())
	}
	return value.Int()
}

func (d *headerDecoder) decodeBase64(value gjson.Result) []byte {
	decoded, err := base64.StdEncoding.DecodeString(value.Str)
	if err != nil {
		d.err = fmt.Errorf("a binary header is invalid: %w", err)
	}
	return decoded
}
