package amqpframe

import "encoding/binary"

// Property flags of the basic class, in wire order, up to the last property that this package reads.
const (
	contentTypeFlag uint16 = 1 << (15 - iota)
	contentEncodingFlag
	headersFlag
	deliveryModeFlag
	priorityFlag
)

// flagsOffset follows the class (2 bytes), the weight (2) and the body size (8).
const flagsOffset = prefixSize + 12

// contentHeader is a content header frame, split around the headers table and the priority.
// All slices alias the frame. The slice of an absent property is empty.
type contentHeader struct {
	start        []byte // the frame up to the property flags
	flags        uint16
	content      []byte // content-type and content-encoding
	table        []byte // the entries of the headers table, without its length
	deliveryMode []byte
	priority     []byte
	end          []byte // the remaining properties and the frame end
}

// parseContentHeader returns false if the frame ends before its priority property does.
func parseContentHeader(frame []byte) (header contentHeader, ok bool) {
	if len(frame) < flagsOffset+3 {
		return header, false
	}
	header.start = frame[:flagsOffset]
	header.flags = binary.BigEndian.Uint16(frame[flagsOffset:])
	properties := frame[flagsOffset+2 : len(frame)-1]
	input := cursor{data: properties}
	if header.flags&contentTypeFlag != 0 {
		input.readShortString()
	}
	if header.flags&contentEncodingFlag != 0 {
		input.readShortString()
	}
	header.content = properties[:len(properties)-len(input.data)]
	if header.flags&headersFlag != 0 {
		header.table = input.readLongString()
	}
	if header.flags&deliveryModeFlag != 0 {
		header.deliveryMode = input.readBytes(1)
	}
	if header.flags&priorityFlag != 0 {
		header.priority = input.readBytes(1)
	}
	header.end = frame[len(frame)-1-len(input.data):]
	return header, !input.truncated
}

func (h *contentHeader) hasZeroPriority() bool {
	return len(h.priority) == 1 && h.priority[0] == 0
}

// appendFrame encodes h with the concatenation of tableParts in place of h.table. An empty table is omitted.
func (h *contentHeader) appendFrame(output []byte, tableParts ...[]byte) []byte {
	tableSize := 0
	for _, part := range tableParts {
		tableSize += len(part)
	}
	flags := h.flags &^ (headersFlag | priorityFlag)
	if tableSize > 0 {
		flags |= headersFlag
	}
	if len(h.priority) > 0 {
		flags |= priorityFlag
	}
	frameOffset := len(output)
	output = append(output, h.start...)
	output = binary.BigEndian.AppendUint16(output, flags)
	output = append(output, h.content...)
	if tableSize > 0 {
		output = binary.BigEndian.AppendUint32(output, uint32(tableSize))
	}
	for _, part := range tableParts {
		output = append(output, part...)
	}
	output = append(output, h.deliveryMode...)
	output = append(output, h.priority...)
	output = append(output, h.end...)
	binary.BigEndian.PutUint32(output[frameOffset+3:], uint32(len(output)-frameOffset-Overhead))
	return output
}
