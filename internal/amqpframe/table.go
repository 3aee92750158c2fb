package amqpframe

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The decoding limits of amqp091-go, which closes the connection when a table exceeds one.
const (
	maxNestingDepth = 32
	maxElementCount = 8192
)

var (
	errTruncated       = errors.New("a value is truncated")
	errNestingDepth    = fmt.Errorf("a value is nested more than %d levels deep", maxNestingDepth)
	errTooManyElements = fmt.Errorf("a table or array exceeds the limit of %d elements", maxElementCount)
)

// cursor consumes data from the start. A read past the end sets truncated, empties data and returns nil.
type cursor struct {
	data      []byte
	truncated bool
}

func (c *cursor) readBytes(size uint32) []byte {
	if uint64(size) > uint64(len(c.data)) {
		c.data, c.truncated = nil, true
		return nil
	}
	value := c.data[:size]
	c.data = c.data[size:]
	return value
}

func (c *cursor) readShortString() []byte {
	length := c.readBytes(1)
	if c.truncated {
		return nil
	}
	return c.readBytes(uint32(length[0]))
}

func (c *cursor) readLongString() []byte {
	length := c.readBytes(4)
	if c.truncated {
		return nil
	}
	return c.readBytes(binary.BigEndian.Uint32(length))
}

// readField consumes one field. It does not validate the elements of a table or an array.
func (c *cursor) readField() (fieldType byte, value []byte, err error) {
	tag := c.readBytes(1)
	if c.truncated {
		return 0, nil, errTruncated
	}
	switch tag[0] {
	case 'V':
	case 't', 'b', 'B':
		value = c.readBytes(1)
	case 's', 'u':
		value = c.readBytes(2)
	case 'I', 'i', 'f':
		value = c.readBytes(4)
	case 'D':
		value = c.readBytes(5)
	case 'l', 'd', 'T':
		value = c.readBytes(8)
	case 'S', 'x', 'A', 'F':
		value = c.readLongString()
	default:
		return 0, nil, fmt.Errorf("field type %q is not supported", tag[0])
	}
	if c.truncated {
		return 0, nil, errTruncated
	}
	return tag[0], value, nil
}

// validateContainer checks that the client can decode the elements of a table ('F') or an array ('A').
// The headers table has depth 0.
func validateContainer(containerType byte, elements []byte, depth, maxCount int) error {
	if depth > maxNestingDepth {
		return errNestingDepth
	}
	input := cursor{data: elements}
	for count := 0; len(input.data) > 0; count++ {
		if count == maxCount {
			return errTooManyElements
		}
		var key []byte
		if containerType == 'F' {
			key = input.readShortString()
		}
		fieldType, value, err := input.readField()
		if fieldType == 'F' || fieldType == 'A' {
			err = validateContainer(fieldType, value, depth+1, maxElementCount)
		}
		if err != nil && depth == 0 {
			return fmt.Errorf("header %q cannot be decoded: %w", key, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findEntry returns the byte range of the first entry of table with the given key and field type.
// The range is empty if there is none before the first undecodable entry.
func findEntry(table []byte, key string, fieldType byte) (start, end int) {
	input := cursor{data: table}
	for len(input.data) > 0 {
		start = len(table) - len(input.data)
		entryKey := input.readShortString()
		entryType, _, err := input.readField()
		if err != nil {
			break
		}
		if entryType == fieldType && string(entryKey) == key {
			return start, len(table) - len(input.data)
		}
	}
	return 0, 0
}

func appendEntryKey(output []byte, key string, fieldType byte) []byte {
	output = append(output, byte(len(key)))
	output = append(output, key...)
	return append(output, fieldType)
}
