package prefetch_test

import (
	"encoding/json"
	"go/build"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spillway-mq/spillway/internal/localbroker"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/prefetch"
)

func TestMain(m *testing.M) { os.Exit(brokertest.RunTests(m)) }

func publishRequest(v *brokertest.Vhost, user string, r prefetch.Request) {
	body, _ := json.Marshal(r)
	v.Publish(prefetch.Exchange, "q", 1, func(int) amqp.Publishing { return amqp.Publishing{UserId: user, Body: body} })
}

func startSubscription(v *brokertest.Vhost, opts prefetch.Options) (*prefetch.Subscription, func() int) {
	changes := make(chan int, 200)
	opts.OnChange = func(n int, _ string) { changes <- n }
	sub, err := prefetch.Consume(v.Conn(), "q", opts)
	brokertest.RequireNoError(v.T, err)
	return sub, func() int {
		select {
		case n := <-changes:
			return n
		case <-time.After(time.Minute):
			return -1
		}
	}
}

func TestPrefetchChangesUnderLoadPreserveDeliveries(t *testing.T) {
	single := amqp.Table{"x-single-active-consumer": true}
	for name, declare := range map[string]func(*brokertest.Vhost){
		"classic":               func(v *brokertest.Vhost) { v.DeclareQueue("q", "classic") },
		"quorum":                func(v *brokertest.Vhost) { v.DeclareQueue("q", "quorum") },
		"single active classic": func(v *brokertest.Vhost) { v.DeclareQueue("q", "classic", single) },
		"single active quorum":  func(v *brokertest.Vhost) { v.DeclareQueue("q", "quorum", single) },
		"auto-delete": func(v *brokertest.Vhost) {
			_, err := v.Channel().QueueDeclare("q", true, true, false, false, nil)
			brokertest.RequireNoError(v.T, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := brokertest.NewVhost(t)
			declare(v)
			sub, waitForChange := startSubscription(v, prefetch.Options{Initial: 1})
			var actual []amqp.Delivery
			var count atomic.Int64
			done := make(chan struct{})
			go func() {
				defer close(done)
				for d := range sub.Deliveries() {
					actual = append(actual, d)
					time.Sleep(100 * time.Microsecond)
					_ = d.Ack(len(actual)%7 == 0)
					count.Add(1)
				}
			}()
			const changes, messagesPerChange = 100, 60
			for i := range changes {
				v.Publish("", "q", messagesPerChange, func(j int) amqp.Publishing { return brokertest.NewNumberedMessage(i*messagesPerChange + j) })
				expected := 2 + i*7%30
				publishRequest(v, localbroker.User, prefetch.Request{Version: 1, Prefetch: expected, CancelFirst: name == "single active classic"})
				if waitForChange() != expected {
					t.Fatalf("change %d did not happen", i)
				}
			}
			brokertest.WaitUntil(t, "every message", func() bool { return count.Load() >= changes*messagesPerChange })
			v.WaitForReadyCount("q", 0)
			brokertest.RequireNoError(t, sub.Close())
			<-done
			hasRedelivery := slices.ContainsFunc(actual, func(d amqp.Delivery) bool { return d.Redelivered })
			if hasRedelivery || !slices.Equal(brokertest.ParseIDs(actual), brokertest.ListIDs(changes*messagesPerChange, nil)) {
				t.Errorf("%d deliveries were dropped, repeated or reordered", len(actual))
			}
		})
	}
}

func TestRequestsAreAuthenticatedClampedAndLeased(t *testing.T) {
	v := brokertest.NewVhost(t)
	v.DeclareQueue("q", "classic")
	sub, waitForChange := startSubscription(v, prefetch.Options{Initial: 10, Min: 5, Max: 50})
	publishRequest(v, "", prefetch.Request{Version: 1, Prefetch: 20})
	publishRequest(v, localbroker.User, prefetch.Request{Version: 1, Prefetch: 1})
	actual := []int{waitForChange()}
	publishRequest(v, localbroker.User, prefetch.Request{Version: 1, Prefetch: 0, LeaseMillis: 1000})
	actual = append(actual, waitForChange(), waitForChange())
	if !slices.Equal(actual, []int{5, 50, 5}) {
		t.Errorf("prefetch values %v, expected [5 50 5]", actual)
	}
	_, err := v.Channel().QueueDelete("q", false, false, false)
	if _, open := <-sub.Deliveries(); open || err != nil {
		t.Errorf("Deliveries is open after the queue was deleted: %v", err)
	}
}

func TestPackageImportsOnlyAMQPClient(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	brokertest.RequireNoError(t, err)
	externalImports := slices.DeleteFunc(pkg.Imports, func(path string) bool { return !strings.Contains(path, ".") })
	if !slices.Equal(externalImports, []string{"github.com/rabbitmq/amqp091-go"}) {
		t.Error(externalImports)
	}
}
