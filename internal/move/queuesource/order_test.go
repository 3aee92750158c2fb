package queuesource_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/spillway-mq/spillway/internal/broker"
	"github.com/spillway-mq/spillway/internal/broker/amqpconn"
	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
	"github.com/spillway-mq/spillway/internal/move/amqpsink"
	"github.com/spillway-mq/spillway/internal/move/queuesource"
	"github.com/spillway-mq/spillway/internal/move/ratecontrol"
	"github.com/spillway-mq/spillway/internal/routing"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "20")); err != nil {
		panic(err)
	}
	os.Exit(brokertest.RunTests(m))
}

// step is one scan or move of the messages whose ID is a multiple of divisor.
type step struct {
	divisor, limit int
	isScan         bool
	// cancelAtID cancels the step when the selector sees that message.
	cancelAtID int
}

// After any sequence of scans, moves and cancellations, each message is in exactly one queue, and both queues are in order.
func TestAnySequenceOfMovesKeepsEveryMessageInOrder(t *testing.T) {
	v := brokertest.NewVhost(t)
	client, round := v.Client(), 0
	rapid.Check(t, func(rt *rapid.T) {
		round++
		from, to := fmt.Sprint("from", round), fmt.Sprint("to", round)
		deliveryLimit := rapid.SampledFrom([]int32{0, 1, 3, 20}).Draw(rt, "delivery limit")
		if deliveryLimit == 0 {
			v.DeclareQueue(from, "classic")
		} else {
			v.DeclareQueue(from, "quorum", amqp.Table{"x-delivery-limit": deliveryLimit})
		}
		v.DeclareQueue(to, "classic")
		remaining := brokertest.ListIDs(rapid.IntRange(0, 300).Draw(rt, "messages"), nil)
		v.PublishNumbered(from, len(remaining))
		moved := []int{}
		for range rapid.IntRange(1, 4).Draw(rt, "steps") {
			// Scans are refused before they could exhaust a low delivery limit.
			s := step{divisor: rapid.IntRange(1, 4).Draw(rt, "divisor"), limit: rapid.IntRange(0, 90).Draw(rt, "limit"),
				isScan: rapid.Bool().Draw(rt, "scan") && deliveryLimit%20 == 0, cancelAtID: rapid.IntRange(-300, 300).Draw(rt, "cancel at")}
			selectedCount, err := runStep(t, client, from, to, s)
			expected := slices.DeleteFunc(slices.Clone(remaining), func(id int) bool { return id%s.divisor != 0 })
			if s.limit > 0 {
				expected = expected[:min(s.limit, len(expected))]
			}
			if err != nil && !errors.Is(err, context.Canceled) || err == nil && selectedCount != len(expected) {
				rt.Fatalf("selected %d of %d: %v", selectedCount, len(expected), err)
			}
			if !s.isScan {
				moved = append(moved, expected[:selectedCount]...)
				remaining = slices.DeleteFunc(remaining, func(id int) bool { return slices.Contains(moved, id) })
			}
		}
		for queue, expected := range map[string][]int{from: remaining, to: moved} {
			if actual := brokertest.ParseIDs(v.DrainQueue(queue)); !slices.Equal(actual, expected) {
				rt.Fatalf("%s has\n%v\nexpected\n%v", queue, actual, expected)
			}
		}
	})
}

func runStep(t *testing.T, client *broker.Client, from, to string, s step) (selectedCount int, err error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	router := routing.NewRouter(client, nil)
	defer router.Close()
	resolved, err := router.ResolveDestination(ctx, from)
	brokertest.RequireNoError(t, err)
	conn, err := client.Dial(ctx, "test")
	brokertest.RequireNoError(t, err)
	defer conn.Close()
	source := &queuesource.Source{Queue: &queuesource.Queue{Client: client, Info: resolved.Info, Settings: resolved.Settings,
		RescuePathPrefix: filepath.Join(t.TempDir(), "rescued"), Connect: func(context.Context) (*amqpconn.Conn, error) { return conn, nil }}}
	selector := func(_ context.Context, msg *message.Message) (move.Decision, error) {
		id, _ := strconv.Atoi(msg.MessageId)
		if id == s.cancelAtID {
			cancel()
		}
		if id%s.divisor != 0 {
			return move.Decision{}, nil
		}
		outgoing := msg.Copy()
		route, _, err := router.Prepare(t.Context(), &outgoing, to)
		return move.Decision{IsSelected: true, Outgoing: &outgoing, Route: route}, err
	}
	control := &move.Control{}
	if s.isScan {
		source.Mode = queuesource.ReadOnly
		result, err := (&move.Scan{Source: source, Select: selector, Control: control, Limit: int64(s.limit)}).Run(ctx)
		return int(result.SelectedCount), err
	}
	result, err := (&move.Move{Source: source, Select: selector, Control: control, Limit: int64(s.limit), Sink: &amqpsink.Sink{Router: router, Control: control},
		Throttle: ratecontrol.NewController(ratecontrol.RateLimit{}, control, router, nil)}).Run(ctx)
	if result.MaxDuplicateCount > 0 {
		t.Errorf("%d duplicates reported without a fault", result.MaxDuplicateCount)
	}
	return int(result.MovedCount), err
}
