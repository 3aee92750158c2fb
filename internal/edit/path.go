package edit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spillway-mq/spillway/internal/expression"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/text"
)

const (
	bodyRoot    = "body"
	headersRoot = "headers"
	// maxShortStringBytes is the AMQP limit of a header name, a routing key and a string property.
	maxShortStringBytes = 255
)

var (
	rootPattern = regexp.MustCompile(`^[^.\[=\s]*`)
	// segmentPattern captures one of .name, [index], ["name"] and ['name'].
	segmentPattern = regexp.MustCompile(`^(?:\.([^.\[\]=\s"'\\]+)|\[(-?\d+)\]|\[("(?:[^"\\]|\\.)*")\]|\['([^'\\]*)'\])`)
)

// path is the target of an edit: a property, or segments under body or headers.
type path struct {
	source   string
	root     string
	segments []expression.Segment
}

// parsePath parses the path at the start of input, and returns the remaining text.
func parsePath(input string) (p path, rest string, err error) {
	p.root = rootPattern.FindString(input)
	rest = input[len(p.root):]
	for strings.HasPrefix(rest, ".") || strings.HasPrefix(rest, "[") {
		match := segmentPattern.FindStringSubmatch(rest)
		if match == nil {
			return p, "", fmt.Errorf(`the path is invalid after %s; use .name, [index] or ["any name"]`, input[:len(input)-len(rest)])
		}
		segment, err := parseSegment(match[1]+match[4], match[2], match[3])
		if err != nil {
			return p, "", fmt.Errorf("the path segment %s is invalid: %w", match[0], err)
		}
		p.segments, rest = append(p.segments, segment), rest[len(match[0]):]
	}
	p.source = input[:len(input)-len(rest)]
	return p, rest, nil
}

// parseSegment converts the groups of segmentPattern, of which at most one is not empty.
func parseSegment(name, index, quotedName string) (segment expression.Segment, err error) {
	switch {
	case index != "":
		segment.IsIndex = true
		segment.Index, err = strconv.Atoi(index)
	case quotedName != "":
		segment.Key, err = strconv.Unquote(quotedName)
	default:
		segment.Key = name
	}
	return segment, err
}

// validateTarget returns an error if p cannot be edited. isDeletion is set if the expression is the constant nil.
func (p path) validateTarget(isDeletion bool) error {
	switch {
	case p.root == bodyRoot:
		return nil
	case p.root == headersRoot:
		return p.validateHeader(isDeletion)
	case !slices.Contains(propertyNames, p.root):
		roots := append([]string{bodyRoot, headersRoot}, propertyNames...)
		return fmt.Errorf("%q cannot be edited; %s", p.root, text.SuggestName(p.root, roots, ""))
	case len(p.segments) > 0:
		return fmt.Errorf("%s has no fields; use %s=EXPR", p.root, p.root)
	}
	return nil
}

func (p path) validateHeader(isDeletion bool) error {
	name := joinKeys(p.segments)
	switch {
	case name == "":
		return errors.New("the header name is missing; use headers.NAME=EXPR")
	case slices.ContainsFunc(p.segments, func(s expression.Segment) bool { return s.IsIndex }):
		return errors.New("an element of an array header cannot be edited; assign the whole array")
	case len(name) > maxShortStringBytes:
		return fmt.Errorf("the header name is longer than the limit of %d bytes", maxShortStringBytes)
	case strings.HasPrefix(name, message.HeaderPrefix):
		return fmt.Errorf("headers that start with %s cannot be edited, because the guards and undo depend on them", message.HeaderPrefix)
	case (name == "CC" || name == "BCC") && !isDeletion:
		return fmt.Errorf("the broker routes copies by the %s header, so it can only be deleted; use headers.%s=nil", name, name)
	}
	return nil
}

func joinKeys(segments []expression.Segment) string {
	keys := make([]string, len(segments))
	for i, segment := range segments {
		keys[i] = segment.Key
	}
	return strings.Join(keys, ".")
}
