package edit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/spillway-mq/spillway/internal/expression"
)

var errNotFinite = errors.New("the value is NaN or infinite")

// encodeResult returns the JSON of an expression's value, or nil for nil.
// A value that the expression only copies from the fetched body keeps its bytes, and a copied null stays null.
func (t *editor) encodeResult(e *Edit, value expression.Value) (jsontext.Value, error) {
	if e.shape.Variable == bodyRoot {
		return t.copyFetchedValue(e.shape.Segments, value)
	}
	if value == nil {
		return nil, nil
	}
	encoder := valueEncoder{editor: t}
	err := encoder.appendValue(value)
	return encoder.output, err
}

// copyFetchedValue returns the bytes at segments in the fetched body. value is what an expression reads there.
func (t *editor) copyFetchedValue(segments []expression.Segment, value expression.Value) (jsontext.Value, error) {
	document, err := t.readFetchedDocument()
	if err != nil {
		return nil, err
	}
	source, err := locateMember(document, segments)
	if errors.Is(err, errNoParent) {
		return nil, nil
	}
	raw := source.readValue(document)
	if value == nil && string(raw) != "null" {
		return nil, err
	}
	return bytes.TrimSpace(raw), err
}

func (t *editor) readFetchedDocument() ([]byte, error) {
	body, err := t.decodeFetchedBody()
	if err != nil {
		return nil, err
	}
	return extractDocument(body)
}

// containerID identifies a decoded object or array by its address, which expressions preserve.
type containerID struct {
	address uintptr
	length  int
}

func identifyContainer(container expression.Value) containerID {
	reflected := reflect.ValueOf(container)
	return containerID{reflected.Pointer(), reflected.Len()}
}

// valueEncoder encodes a computed value. An object or array of the fetched body within it keeps its bytes.
type valueEncoder struct {
	editor *editor
	output []byte
	// fetchedContainers is nil until the first container is encoded.
	fetchedContainers map[containerID][]byte
}

func (e *valueEncoder) appendValue(value expression.Value) error {
	switch typed := value.(type) {
	case map[string]expression.Value, []expression.Value:
		return e.appendContainer(value)
	case json.Number:
		e.output = append(e.output, typed...)
		return nil
	case float64:
		if !isFinite(typed) {
			return errNotFinite
		}
	case time.Duration:
		value = typed.String()
	}
	encoded, err := jsonv2.Marshal(value, jsonv2.Deterministic(true))
	if err != nil {
		return fmt.Errorf("the value cannot be encoded as JSON: %w", err)
	}
	e.output = append(e.output, encoded...)
	return nil
}

func isFinite(number float64) bool { return !math.IsNaN(number) && !math.IsInf(number, 0) }

func (e *valueEncoder) appendContainer(container expression.Value) error {
	if err := e.indexFetchedBody(); err != nil {
		return err
	}
	if raw := e.fetchedContainers[identifyContainer(container)]; raw != nil {
		e.output = append(e.output, raw...)
		return nil
	}
	if object, isObject := container.(map[string]expression.Value); isObject {
		return e.appendObject(object)
	}
	array, _ := container.([]expression.Value)
	e.output = append(e.output, '[')
	for i, element := range array {
		e.appendSeparator(i)
		if err := e.appendValue(element); err != nil {
			return err
		}
	}
	e.output = append(e.output, ']')
	return nil
}

func (e *valueEncoder) appendObject(object map[string]expression.Value) error {
	e.output = append(e.output, '{')
	for i, key := range slices.Sorted(maps.Keys(object)) {
		e.appendSeparator(i)
		if err := e.appendValue(key); err != nil {
			return err
		}
		e.output = append(e.output, ':')
		if err := e.appendValue(object[key]); err != nil {
			return err
		}
	}
	e.output = append(e.output, '}')
	return nil
}

func (e *valueEncoder) appendSeparator(index int) {
	if index > 0 {
		e.output = append(e.output, ',')
	}
}

func (e *valueEncoder) indexFetchedBody() error {
	if e.fetchedContainers != nil {
		return nil
	}
	e.fetchedContainers = map[containerID][]byte{}
	switch body := e.editor.variables[bodyRoot].(type) {
	case map[string]expression.Value, []expression.Value:
		document, err := e.editor.readFetchedDocument()
		if err != nil {
			return err
		}
		return e.indexValue(jsontext.NewDecoder(bytes.NewBuffer(document), lenientOptions), document, body)
	}
	return nil
}

// indexValue consumes the next value of decoder, and records the bytes of each container in decoded, which is that value.
func (e *valueEncoder) indexValue(decoder *jsontext.Decoder, document []byte, decoded expression.Value) error {
	object, isObject := decoded.(map[string]expression.Value)
	array, _ := decoded.([]expression.Value)
	if kind := decoder.PeekKind(); (kind != '{' || !isObject) && (kind != '[' || len(array) == 0) {
		return decoder.SkipValue()
	}
	_, err := decoder.ReadToken()
	start := decoder.InputOffset() - 1
	for index := 0; err == nil && decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; index++ {
		var child expression.Value
		if isObject {
			name, err := decoder.ReadToken()
			if err != nil {
				return err
			}
			child = object[name.String()]
		} else if index < len(array) { // The shadowed value of a duplicate key may be longer.
			child = array[index]
		}
		err = e.indexValue(decoder, document, child)
	}
	if err != nil {
		return err
	}
	_, err = decoder.ReadToken()
	e.fetchedContainers[identifyContainer(decoded)] = document[start:decoder.InputOffset()]
	return err
}
