package edit

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/spillway-mq/spillway/internal/debuglog"
	"github.com/spillway-mq/spillway/internal/expression"
)

// lenientOptions accept every document that expressions can read.
var lenientOptions = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

var (
	errNoParent     = errors.New("the parent of the path is missing, or is not an object or an array; assign the parent first, as in body.a=body.a ?? {}")
	errNoElement    = errors.New("the array has no element at that index")
	errDuplicateKey = errors.New("a key of the path occurs twice in its object")
)

// span is the byte offsets of an object member or an array element. start includes a member's name.
type span struct{ start, valueStart, end int }

// location is where a member is in a document, or where it would be inserted.
type location struct {
	span
	isFound, isInArray bool
	key                string
	// previousEnd is the end of the preceding member, or of the opening bracket if isFirst is set.
	previousEnd int
	isFirst     bool
	// nextStart is the start of the following member, or 0 if there is none.
	nextStart int
}

// locateMember finds the member at segments in a valid JSON document. Only the last segment may be missing.
func locateMember(document []byte, segments []expression.Segment) (location, error) {
	current := location{span: span{end: len(document)}, isFound: true}
	for _, segment := range segments {
		if !current.isFound {
			return location{}, errNoParent
		}
		child, err := locateChild(document, current.span, segment)
		if err != nil {
			return location{}, err
		}
		current = child
	}
	return current, nil
}

func locateChild(document []byte, parent span, segment expression.Segment) (location, error) {
	kind := jsontext.Value(document[parent.valueStart:parent.end]).Kind()
	index, isIndex := resolveIndex(segment)
	if kind == '{' && segment.IsIndex || kind == '[' && !isIndex || kind != '{' && kind != '[' {
		return location{}, errNoParent
	}
	if index < 0 {
		_, err := scanMembers(document, parent, func(span, []byte) { index++ })
		if err != nil {
			return location{}, err
		}
	}
	child := location{key: segment.Key, isInArray: kind == '[', isFirst: true}
	memberCount, matchCount := 0, 0
	openingEnd, err := scanMembers(document, parent, func(member span, name []byte) {
		isMatch := child.isInArray && memberCount == index || !child.isInArray && string(name) == segment.Key
		memberCount++
		switch {
		case isMatch:
			child.span, child.isFound = member, true
			matchCount++
		case !child.isFound:
			child.previousEnd, child.isFirst = member.end, false
		case child.nextStart == 0:
			child.nextStart = member.start
		}
	})
	if child.isFirst {
		child.previousEnd = openingEnd
	}
	if matchCount > 1 {
		return location{}, errDuplicateKey
	}
	return child, err
}

// resolveIndex returns the array index of segment. A key of digits, as in items.0, is an index too.
func resolveIndex(segment expression.Segment) (index int, isIndex bool) {
	if segment.IsIndex {
		return segment.Index, true
	}
	number, err := strconv.ParseUint(segment.Key, 10, 31)
	return int(number), err == nil
}

// scanMembers calls visit for each member of the object or array at container, and returns the end of the opening bracket.
// name is unescaped, and is valid only during the call.
func scanMembers(document []byte, container span, visit func(member span, name []byte)) (openingEnd int, err error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(document[container.valueStart:container.end]), lenientOptions)
	currentOffset := func() int { return container.valueStart + int(decoder.InputOffset()) }
	opening, err := decoder.ReadToken()
	if err != nil {
		return 0, err
	}
	isObject := opening.Kind() == '{'
	openingEnd = currentOffset()
	var name []byte
	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		raw, err := decoder.ReadValue()
		start := currentOffset() - len(raw)
		if err == nil && isObject {
			name = appendUnquoted(name[:0], raw)
			raw, err = decoder.ReadValue()
		}
		if err != nil {
			return 0, err
		}
		visit(span{start: start, valueStart: currentOffset() - len(raw), end: currentOffset()}, name)
	}
	return openingEnd, nil
}

// appendUnquoted replaces invalid UTF-8 with U+FFFD, as the decoder of expressions does.
func appendUnquoted(output []byte, quoted jsontext.Value) []byte {
	output, err := jsontext.AppendUnquote(output, quoted)
	debuglog.IgnoreError("unquote a JSON key", err)
	return output
}

// readValue returns the member's value, or nil if it is missing.
func (l location) readValue(document []byte) jsontext.Value {
	if !l.isFound {
		return nil
	}
	return document[l.valueStart:l.end]
}

// spliceValue returns a document in which the member has value, or is deleted if value is nil. It does not modify document.
func (l location) spliceValue(document []byte, value jsontext.Value) ([]byte, error) {
	switch {
	case value == nil && !l.isFound:
		return document, nil
	case value == nil && l.nextStart > 0:
		return slices.Concat(document[:l.start], document[l.nextStart:]), nil
	case value == nil:
		return slices.Concat(document[:l.previousEnd], document[l.end:]), nil
	case l.isFound:
		return slices.Concat(document[:l.valueStart], value, document[l.end:]), nil
	case l.isInArray:
		return nil, errNoElement
	}
	var member []byte
	if !l.isFirst {
		member = append(member, ',')
	}
	member, err := jsontext.AppendQuote(member, l.key)
	if err != nil {
		return nil, fmt.Errorf("cannot encode the key: %w", err)
	}
	return slices.Concat(document[:l.previousEnd], member, []byte(":"), value, document[l.previousEnd:]), nil
}
