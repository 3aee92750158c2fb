package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

const (
	// deliveryTimeout bounds the wait for a message that a queue is still requeueing or dead-lettering. Only a failing test reaches it.
	deliveryTimeout = 15 * time.Second
	// idleInterval is how long empty queues must deliver nothing before their messages are counted.
	idleInterval = 150 * time.Millisecond
)

// recorder acks and records deliveries. Its consumers stay open until the test ends,
// so it never requeues a message, which would delete one that is at its delivery limit.
type recorder struct {
	user     *testClient
	queues   []string
	throttle atomic.Bool

	mutex      sync.Mutex
	deliveries []amqp.Delivery
	receivedAt []time.Time
}

func (u *testClient) newRecorder() *recorder {
	r := &recorder{user: u}
	r.throttle.Store(true)
	return r
}

// startConsumer consumes queue. Until waitForIDs is called, each delivery takes processingTime.
func (r *recorder) startConsumer(queue string, prefetch int, processingTime time.Duration) {
	r.user.T.Helper()
	r.queues = append(r.queues, queue)
	r.user.startConsumer(queue, prefetch, func(delivery amqp.Delivery) error {
		r.mutex.Lock()
		r.deliveries = append(r.deliveries, delivery)
		r.receivedAt = append(r.receivedAt, time.Now())
		r.mutex.Unlock()
		if r.throttle.Load() {
			time.Sleep(processingTime)
		}
		return delivery.Ack(false)
	})
}

// drainQueues starts an unthrottled consumer on each queue that has none from r.
func (r *recorder) drainQueues(queues ...string) {
	r.user.T.Helper()
	for _, queue := range queues {
		if !slices.Contains(r.queues, queue) {
			r.startConsumer(queue, 1000, 0)
		}
	}
}

// listIDs returns the recorded message ids in delivery order, with duplicates.
func (r *recorder) listIDs() []int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return brokertest.ParseIDs(r.deliveries)
}

// waitForIDs waits until expectedIDs are recorded and the queues are idle, or for deliveryTimeout, and returns the recorded ids.
func (r *recorder) waitForIDs(expectedIDs []int) []int {
	r.user.T.Helper()
	r.throttle.Store(false)
	deadline := time.Now().Add(deliveryTimeout)
	for {
		previousCount := len(r.listIDs())
		hasReady := slices.ContainsFunc(r.queues, func(queue string) bool { return r.user.FetchReadyCount(queue) > 0 })
		time.Sleep(idleInterval)
		ids := r.listIDs()
		isComplete := !hasReady && len(subtractIDs(expectedIDs, ids)) == 0
		if len(ids) == previousCount && (isComplete || time.Now().After(deadline)) {
			return ids
		}
	}
}

// requireIDs drains queues, fails the test if one of expectedIDs was not recorded, and returns the number of duplicates.
func (r *recorder) requireIDs(expectedIDs []int, queues ...string) int {
	r.user.T.Helper()
	r.drainQueues(queues...)
	ids := r.waitForIDs(expectedIDs)
	lostIDs := subtractIDs(expectedIDs, ids)
	if len(lostIDs) > 0 {
		r.user.T.Fatalf("%d of %d messages are lost; first ids: %v", len(lostIDs), len(expectedIDs), lostIDs[:min(len(lostIDs), 10)])
	}
	return countDuplicates(ids)
}

// requireExactlyOnce drains queues, and fails the test unless each id below messageCount is in them once.
func (u *testClient) requireExactlyOnce(messageCount int, queues ...string) {
	u.T.Helper()
	assertEqual(u.T, "duplicate count", u.newRecorder().requireIDs(brokertest.ListIDs(messageCount, nil), queues...), 0)
}

// subtractIDs returns the elements of ids that are not in excludedIDs.
func subtractIDs(ids, excludedIDs []int) []int {
	excluded := make(map[int]bool, len(excludedIDs))
	for _, id := range excludedIDs {
		excluded[id] = true
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id int) bool { return excluded[id] })
}

func sortUniqueIDs(ids []int) []int { return slices.Compact(slices.Sorted(slices.Values(ids))) }

func countDuplicates(ids []int) int { return len(ids) - len(sortUniqueIDs(ids)) }

// archivedMessageID matches the id in a complete line of an archive.
var archivedMessageID = regexp.MustCompile(`"message_id":"(\d+)".*\n`)

// readArchivedIDs returns the message ids in the archives that match pattern, which is relative to the user's directory.
func (u *testClient) readArchivedIDs(pattern string) []int {
	u.T.Helper()
	paths, err := filepath.Glob(u.resolvePath(pattern))
	brokertest.RequireNoError(u.T, err)
	var ids []int
	for _, path := range paths {
		content, err := os.ReadFile(path)
		brokertest.RequireNoError(u.T, err)
		for _, match := range archivedMessageID.FindAllSubmatch(content, -1) {
			id, err := strconv.Atoi(string(match[1]))
			brokertest.RequireNoError(u.T, err)
			ids = append(ids, id)
		}
	}
	return ids
}

// readRescuedIDs returns the ids of the messages that were saved to the state directory because they could not be requeued.
func (u *testClient) readRescuedIDs() []int { return u.readArchivedIDs("state/rescued/*") }

func getDeliveryCount(delivery amqp.Delivery) int {
	count, _ := delivery.Headers["x-delivery-count"].(int64)
	return int(count)
}
