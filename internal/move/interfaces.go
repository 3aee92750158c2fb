// Package move is the pipeline that moves messages from a Source to a Sink. A message is acked in
// its source only after the sink has confirmed it. Scan reads a Source and removes nothing.
package move

import (
	"context"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/routing"
)

// Source is a queue or a file to read messages from.
type Source interface {
	Name() string
	// Open starts reading at the first message that has not been acked. The reader may call abort
	// from any goroutine to report a failure that occurs between calls.
	Open(ctx context.Context, abort func(error)) (Reader, error)
}

// Reader is an open Source. Fetch, Ack and Retain may be called concurrently with each other.
type Reader interface {
	// InitialCount returns the number of messages that were available at Open.
	InitialCount() int64
	// HasConsumers reports whether applications consume from the source at the same time.
	HasConsumers() bool
	// Fetch returns the next messages in order. An empty batch means that none is available.
	// A batch that is returned with an error must still be acked or retained.
	Fetch(ctx context.Context, demand Demand) ([]Delivery, error)
	// Ack removes deliveries from the source.
	Ack(deliveries []Delivery) error
	// Retain keeps a delivery in the source. If it returns a confirmation, a copy has been published
	// to the source, and the delivery must be acked once that copy is confirmed.
	// isInterrupted means that the delivery was not sent because the session is ending.
	Retain(ctx context.Context, delivery Delivery, isInterrupted bool) (Confirmation, error)
	// PendingCount returns how many more messages must be fetched and retained before Close
	// so that the source keeps its order. It must not be called during Fetch.
	PendingCount() int
	// Close requeues every delivery that was not acked.
	Close() (ReadSummary, error)
}

// Demand describes one Fetch.
type Demand struct {
	// MaxCount is the largest batch to return.
	MaxCount int
	// ExpectedAckCount is the number of further messages that will be acked if none is skipped.
	// The reader may prefetch that many.
	ExpectedAckCount int
	// FollowDeadline is set if the caller fetches new arrivals until that time.
	FollowDeadline time.Time
	// IsOrderScan is set if the messages are fetched only to preserve the order of the source.
	IsOrderScan bool
}

// Delivery is a message that a Reader has fetched.
type Delivery interface {
	// Load returns the message, with its body in memory.
	Load() (*message.Message, error)
	// Unload reports whether it dropped the body from memory. The next Load reads it again.
	Unload() bool
	// BodySize returns the size of the body in bytes.
	BodySize() int
	// Release must be called exactly once, when the caller no longer uses the delivery.
	// A delivery that is released without an ack stays in the source.
	Release()
}

// ReadSummary is the state in which a Reader left its source.
type ReadSummary struct {
	// RemainingCount is the number of messages in the source, or nil if it is unknown.
	RemainingCount *int64
	// UnconfirmedAckCount is the number of acks that may have been lost with the connection.
	UnconfirmedAckCount int64
	// DuplicateCount is the number of messages that Close may have duplicated.
	DuplicateCount int64
	// MayBeStranded is set if a consumer on a failed node may still hold messages.
	MayBeStranded bool
	// IsVerified is set if the source's count accounts for every message that was retained.
	IsVerified bool
	// RetainProblems has the reasons why messages could not be republished.
	RetainProblems []*routing.Problem
	Notes          []string
}

// Sink is a broker or a file to write messages to. It is opened once for each session.
type Sink interface {
	Open(ctx context.Context) error
	// Send writes one message. It returns either a confirmation or an error. After an error the sink does not have the message.
	Send(ctx context.Context, msg *message.Message, route routing.Route) (Confirmation, error)
	// IsBlocked reports whether the broker has stopped reading from the sink, as it does during an alarm.
	IsBlocked() bool
	// Abort makes every pending Send and Confirmation fail. Any goroutine may call it.
	Abort()
	Close()
}

// Confirmation completes when a message is stored durably: on a publisher confirm or an fsync.
type Confirmation interface {
	// IsDone reports whether Wait would return without blocking.
	IsDone() bool
	// Wait returns nil if the message is stored. The error wraps ErrNotAccepted if it certainly is not.
	Wait() error
}

// Throttle decides when the next message may be sent.
type Throttle interface {
	// Watch monitors the broker until stop is called. It calls abort to end the move.
	Watch(ctx context.Context, abort func(error)) (stop func(), err error)
	// Wait blocks until one message may be sent to destination, which is nil for a file.
	Wait(ctx context.Context, destination *routing.Destination) error
	// Rate returns the current limit in messages per second, or 0 if there is none.
	Rate() float64
}

// Ledger records each moved message.
type Ledger interface {
	// Add records one message. sentBody is nil if the message was sent with body.
	Add(messageID, correlationID string, body, sentBody []byte, origin, destination string)
	Flush() error
}

// Archive stores messages durably.
type Archive interface {
	// Append writes msg. Its confirmation also covers every earlier message.
	Append(msg *message.Message) (Confirmation, error)
}

// Selector decides what happens to a message. It is called once for each message of a session,
// in order, on one goroutine. An error ends the session.
type Selector func(context.Context, *message.Message) (Decision, error)

// Decision is the result of a Selector. The zero value leaves the message in its source.
type Decision struct {
	// IsSelected is set for a message that is to be moved. It counts toward the limit.
	IsSelected bool
	// Outgoing is the message to send, if it differs from the fetched one. It may share that message's body, and must not modify it.
	Outgoing *message.Message
	Route    routing.Route
	// Origin is recorded in the ledger in place of the source's name.
	Origin string
	// MessageID and CorrelationID are recorded in the ledger if the fetched message lacks the property.
	MessageID, CorrelationID string
	// Problem is set for a message that matches the filter and cannot be moved.
	Problem *routing.Problem
}
