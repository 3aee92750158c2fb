package message

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestHeaderFrameSizeDoesNotAllocate(t *testing.T) {
	m := Message{Publishing: amqp.Publishing{MessageId: "1", Headers: amqp.Table{"x-death": []any{buildDeathEntry("work", "rejected")}}}}
	if allocationCount := testing.AllocsPerRun(100, func() { m.HeaderFrameSize() }); allocationCount != 0 {
		t.Errorf("HeaderFrameSize made %v allocations", allocationCount)
	}
}
