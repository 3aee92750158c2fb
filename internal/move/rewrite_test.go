package move_test

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/routing"
)

// fakeArchive stores its messages only in Wait, so an ack that precedes a successful Wait loses an original.
type fakeArchive struct {
	*fakeBroker
	bufferedIDs, syncedIDs []int
}

func (a *fakeArchive) Append(msg *message.Message) (move.Confirmation, error) {
	return a, a.recordCall("Archive.Append", func() { a.bufferedIDs = append(a.bufferedIDs, parseID(msg)) })
}

func (a *fakeArchive) IsDone() bool { return false }

func (a *fakeArchive) Wait() error {
	return a.recordCall("Archive.Wait", func() { a.syncedIDs = slices.Clone(a.bufferedIDs) })
}

func TestOriginalIsSyncedBeforeItsAckWhenAnyCallFails(t *testing.T) {
	methods := append([]string{"Archive.Append", "Archive.Wait"}, moveMethods...)
	runWithEachCallFailing(t, methods, func(t *testing.T, ctx context.Context, b *fakeBroker) {
		originals := &fakeArchive{fakeBroker: b}
		mv := b.newMove(2)
		mv.Originals = originals
		result, err := mv.Run(ctx)
		assertCountsMatch(t, b, mv, result)
		for id := range messageCount {
			if !slices.Contains(b.source, id) && !slices.Contains(originals.syncedIDs, id) {
				t.Errorf("the original of message %d is lost; the move returned %v", id, err)
			}
		}
	})
}

// buildLargeBody returns a body so large that a batch of them is spooled.
func buildLargeBody(id int) []byte { return bytes.Repeat([]byte{byte(id)}, 3<<20+id) }

type bodyCheckingSink struct {
	fakeSink
	t *testing.T
}

func (s bodyCheckingSink) Send(ctx context.Context, msg *message.Message, route routing.Route) (move.Confirmation, error) {
	if !bytes.Equal(msg.Body, buildLargeBody(parseID(msg))) {
		s.t.Errorf("message %s was sent with another body, of %d bytes", msg.MessageId, len(msg.Body))
	}
	return s.fakeSink.Send(ctx, msg, route)
}

func TestRewrittenBodiesAreSentFromMemoryAndFromTheSpool(t *testing.T) {
	b := newFakeBroker()
	mv := b.newMove(1)
	mv.Sink = bodyCheckingSink{fakeSink{fakeBroker: b}, t}
	mv.Select = func(_ context.Context, msg *message.Message) (move.Decision, error) {
		outgoing := msg.Copy()
		outgoing.Body = buildLargeBody(parseID(msg))
		return move.Decision{IsSelected: true, Outgoing: &outgoing}, nil
	}
	result, err := mv.Run(t.Context())
	if err != nil || result.MovedCount != messageCount {
		t.Errorf("moved %d of %d messages: %v", result.MovedCount, messageCount, err)
	}
}
