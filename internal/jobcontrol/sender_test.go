package jobcontrol

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestCollectRepliesSkipsInvalidJSON(t *testing.T) {
	replies := make(chan amqp.Delivery, 2)
	replies <- amqp.Delivery{CorrelationId: "invalid", Body: []byte("{")}
	replies <- amqp.Delivery{CorrelationId: "valid", Body: []byte(`{"moved":7}`)}
	close(replies)
	progressByJob := collectReplies(replies, 2)
	if len(progressByJob) != 1 || progressByJob["valid"].Moved != 7 {
		t.Errorf("progressByJob = %+v", progressByJob)
	}
}
