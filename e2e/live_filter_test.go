package e2e

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// maxConsumerWait is the longest interval that a filtered move may leave a consumer without a delivery.
const maxConsumerWait = 2 * time.Second

// The subtests measure latency, so this test does not call t.Parallel and runs before the CPU-bound tests.
func TestFilteredMoveDoesNotStarveConsumerOrExpireMessages(t *testing.T) {
	// Each workload outlasts the TTL if unselected messages stay unacked until the move ends.
	const ttlMilliseconds, messageCount = 8000, 450
	parkArgs := []string{"forward", "source", "--park", "--where", `headers.tenant == "t1"`}
	workloads := map[string]func(u *testClient, consumer *recorder) *process{
		"follow": func(u *testClient, consumer *recorder) *process {
			consumer.startConsumer("source", 1, 10*time.Millisecond)
			forward := u.startAction(append(parkArgs, "--follow", "--for", "10s")...)
			for firstID := 0; firstID < messageCount; firstID += 5 {
				u.publishRange("source", firstID, 5)
				time.Sleep(100 * time.Millisecond)
			}
			return forward
		},
		"rate": func(u *testClient, consumer *recorder) *process {
			u.PublishNumbered("source", messageCount)
			consumer.startConsumer("source", 1, 8*time.Millisecond)
			return u.startAction(append(parkArgs, "--rate", "10")...)
		},
	}
	for _, queueType := range brokertest.QueueTypes {
		for name, runWorkload := range workloads {
			t.Run(queueType+"/"+name, func(t *testing.T) {
				u := newTestClient(t)
				u.DeclareQueue("source", queueType, amqp.Table{"x-message-ttl": int32(ttlMilliseconds)})
				consumer := u.newRecorder()
				result := runWorkload(u, consumer).waitForResult(0)
				if result.Moved == 0 {
					t.Fatal("moved = 0, expected the filter to select messages")
				}
				consumer.requireIDs(brokertest.ListIDs(messageCount, func(id int) bool { return id%3 != 1 }))
				longestWait := measureLongestWait(consumer)
				if longestWait > maxConsumerWait {
					t.Errorf("the consumer waited %v for a delivery, expected at most %v", longestWait, maxConsumerWait)
				}
				assertEqual(t, "duplicate count", consumer.requireIDs(brokertest.ListIDs(messageCount, nil), "spillway.park.source."+result.ID), 0)
			})
		}
	}
}

// measureLongestWait returns the longest interval that ended with the delivery of a message outside tenant t1.
func measureLongestWait(consumer *recorder) time.Duration {
	consumer.mutex.Lock()
	defer consumer.mutex.Unlock()
	var longest time.Duration
	for index := 1; index < len(consumer.deliveries); index++ {
		if consumer.deliveries[index].Headers["tenant"] != "t1" {
			longest = max(longest, consumer.receivedAt[index].Sub(consumer.receivedAt[index-1]))
		}
	}
	return longest
}
