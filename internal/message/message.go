// Package message defines a message, and provides its failure origin, its expression variables and its archive format.
package message

import (
	"errors"
	"maps"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/amqpframe"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Headers that Spillway adds. All hold strings, since some consumers fail on any other type.
const (
	ActionHeader     = "x-spillway-action"     // ID of the last action that moved the message
	ReplaysHeader    = "x-spillway-replays"    // number of replays
	UserIDHeader     = "x-spillway-user-id"    // original user_id, if the broker would reject it
	CCHeader         = "x-spillway-cc"         // original CC header, which would route extra copies
	ExchangeHeader   = "x-spillway-exchange"   // original exchange, while in a holding queue
	ExpirationHeader = "x-spillway-expiration" // original expiration, while in a holding queue
)

// HeaderPrefix starts the name of every header that Spillway adds.
const HeaderPrefix = "x-spillway-"

// maxShortStringSize is the AMQP limit, in bytes, of a name, a routing key or a string property.
const maxShortStringSize = 255

// Message is the content and properties of a message, with the queue and route from which it was read.
type Message struct {
	amqp.Publishing
	Queue      string
	Exchange   string
	RoutingKey string
	// HasPriority distinguishes an explicit Priority of 0 from an absent priority property.
	HasPriority bool
	// Unreadable is the reason why the delivery's headers could not be decoded, or "".
	// Such a message has its body and its other properties but no headers, so it must not be published or archived.
	Unreadable string
	// Envelope is set in the result of UnwrapEnvelope.
	Envelope *Envelope
}

// FromDelivery converts a delivery, without the delivery-count headers that a quorum queue adds.
// returnCount is the number of times that the message was requeued before this delivery.
// It deletes those headers and the marker headers from d, so call it once for each delivery.
func FromDelivery(queue string, d *amqp.Delivery) (m Message, returnCount int64) {
	returnCount = max(toInt64(d.Headers["x-delivery-count"]), toInt64(d.Headers["x-acquired-count"]))
	if !d.Redelivered {
		returnCount = 0 // the header was set by a previous queue
	}
	deleteDeliveryCounts(d.Headers)
	_, hasZeroPriority := d.Headers[amqpframe.ZeroPriorityHeader]
	unreadable, _ := d.Headers[amqpframe.UnreadableHeader].(string)
	delete(d.Headers, amqpframe.ZeroPriorityHeader)
	delete(d.Headers, amqpframe.UnreadableHeader)
	m = Message{Queue: queue, Exchange: d.Exchange, RoutingKey: d.RoutingKey, HasPriority: hasZeroPriority || d.Priority != 0, Unreadable: unreadable}
	m.Publishing = amqp.Publishing{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
		Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
	return m, returnCount
}

// deleteDeliveryCounts deletes the headers that a quorum queue adds to each delivery.
func deleteDeliveryCounts(headers amqp.Table) {
	delete(headers, "x-delivery-count")
	delete(headers, "x-acquired-count")
}

// Copy returns a message whose headers can be changed without changing m's.
func (m *Message) Copy() Message {
	c := *m
	c.Headers = make(amqp.Table, len(m.Headers)+2)
	maps.Copy(c.Headers, m.Headers)
	return c
}

// LookupHeader returns the value of a string header. It accepts a byte array too, because some clients send strings as bytes.
func (m *Message) LookupHeader(name string) (string, bool) { return toString(m.Headers[name]) }

// CCKeys returns the additional routing keys in the CC header, which the broker would apply again on a republish.
func (m *Message) CCKeys() []string { return toStringList(m.Headers["CC"]) }

// ReplayCount returns the number of times that Spillway has replayed the message.
func (m *Message) ReplayCount() int {
	value, found := m.LookupHeader(ReplaysHeader)
	if !found {
		return 0
	}
	count, err := strconv.Atoi(value)
	debuglog.IgnoreError("parse "+ReplaysHeader, errors.Unwrap(err)) // the outer error quotes the header value
	return count
}

// MoveUserIDToHeader moves the user_id to a header.
func (m *Message) MoveUserIDToHeader() {
	m.Headers[UserIDHeader], m.UserId = m.UserId, ""
}

// Park prepares m for a holding queue. It saves the exchange in a header, and moves the expiration
// to a header so that the message does not expire there.
func (m *Message) Park() {
	if _, isSaved := m.LookupHeader(ExchangeHeader); !isSaved {
		m.Headers[ExchangeHeader] = m.Exchange
	}
	if m.Expiration != "" {
		m.Headers[ExpirationHeader], m.Expiration = m.Expiration, ""
	}
}

// Unpark restores the exchange and the expiration that were saved for a holding queue, if any.
func (m *Message) Unpark() {
	if exchange, ok := m.LookupHeader(ExchangeHeader); ok {
		m.Exchange = exchange
		delete(m.Headers, ExchangeHeader)
	}
	if expiration, ok := m.LookupHeader(ExpirationHeader); ok {
		m.Expiration = expiration
		delete(m.Headers, ExpirationHeader)
	}
}

func toString(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	}
	return "", false
}

func toStringList(v any) []string {
	list, _ := v.([]any)
	var values []string
	for _, item := range list {
		if s, ok := toString(item); ok {
			values = append(values, s)
		}
	}
	return values
}

func toInt64(v any) int64 {
	n, _ := toExpressionValue(v).(int)
	return int64(n)
}
