// Package amqpframe rewrites AMQP 0-9-1 frames between a socket and amqp091-go, for three cases that the client
// does not support: a content header above frame_max, a headers table that it cannot decode, and a priority of 0.
package amqpframe

import (
	"crypto/rand"
	"encoding/binary"
)

// Marker headers exist only between this package and the application; no marker reaches the broker.
// Their names are random for each process, so a publisher cannot forge them.
var (
	// ZeroPriorityHeader marks a delivery or a publishing whose priority property is present and 0. Its value is void.
	ZeroPriorityHeader = "priority-" + rand.Text()
	// UnreadableHeader marks a delivery whose headers table was replaced. Its value is the decoding error, as a string.
	UnreadableHeader = "unreadable-" + rand.Text()
)

const (
	// prefixSize covers a frame's type (1 byte), channel (2) and payload size (4).
	prefixSize = 7
	// Overhead is the size in bytes of a frame with an empty payload.
	Overhead = prefixSize + 1

	methodFrameType = 1
	headerFrameType = 2
	frameEnd        = 0xCE

	// A method id is the class in the upper 16 bits and the method in the lower 16.
	connectionTuneID   = 10<<16 | 30
	connectionTuneOkID = 10<<16 | 31
	basicReturnID      = 60<<16 | 50

	// tuneFrameSize and frameMaxOffset apply to both connection.tune and connection.tune-ok.
	tuneFrameSize  = Overhead + 12
	frameMaxOffset = prefixSize + 6
)

// decodeFrameSize returns the size of the frame that starts with prefix, Overhead included.
func decodeFrameSize(prefix []byte) int64 {
	return int64(binary.BigEndian.Uint32(prefix[3:])) + Overhead
}

// decodeMethodID requires the first prefixSize+4 bytes of a method frame.
func decodeMethodID(frame []byte) uint32 {
	return binary.BigEndian.Uint32(frame[prefixSize:])
}

// mayBeTuneFrame reports whether prefix has the type, channel and size of connection.tune or connection.tune-ok.
func mayBeTuneFrame(prefix []byte) bool {
	return prefix[0] == methodFrameType && binary.BigEndian.Uint16(prefix[1:]) == 0 && decodeFrameSize(prefix) == tuneFrameSize
}
