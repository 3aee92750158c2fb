package move

import (
	"context"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/routing"
)

// NoSink is the Sink of a move that selects no message. Other sinks embed it for the methods that they do not need.
type NoSink struct{}

// Send fails, so a selected message stays in its source.
func (NoSink) Send(context.Context, *message.Message, routing.Route) (Confirmation, error) {
	return nil, NewPermanentError("the move has no destination")
}

// Open does nothing.
func (NoSink) Open(context.Context) error { return nil }

// IsBlocked returns false.
func (NoSink) IsBlocked() bool { return false }

// Abort does nothing.
func (NoSink) Abort() {}

// Close does nothing.
func (NoSink) Close() {}
