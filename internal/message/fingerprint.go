package message

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
)

// fingerprintSize is the number of hash bytes in a fingerprint. With 64 bits, a collision within one queue is improbable.
const fingerprintSize = 8

// ComputeFingerprint returns a hash that identifies the message across deliveries. Messages that differ only in
// Spillway's own headers, or in a field that a move may change (exchange, user_id, expiration, delivery mode), have the same fingerprint.
func (m *Message) ComputeFingerprint() string {
	if m.Envelope != nil {
		return m.Envelope.message.ComputeFingerprint()
	}
	headers := maps.Clone(m.Headers)
	maps.DeleteFunc(headers, func(name string, _ any) bool { return name == "CC" || strings.HasPrefix(name, HeaderPrefix) })
	textProperties := []string{m.RoutingKey, m.MessageId, m.CorrelationId, m.ContentType, m.ContentEncoding, m.Type, m.AppId, m.ReplyTo}
	// fmt prints the keys of a map in sorted order.
	digest := sha256.Sum256(fmt.Appendf(nil, "%x %q %d %v", sha256.Sum256(m.Body), textProperties, m.Timestamp.Unix(), headers))
	return hex.EncodeToString(digest[:fingerprintSize])
}
