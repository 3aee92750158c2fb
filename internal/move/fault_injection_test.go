package move_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
	"github.com/spillway-mq/spillway/internal/move"
)

const messageCount = 14

// faultModes are the ways in which the Nth call can fail.
var faultModes = map[string]func(b *fakeBroker, cancel func()){
	"before its effect": func(*fakeBroker, func()) {},
	"after its effect":  func(b *fakeBroker, _ func()) { b.failsAfterEffect = true },
	"by cancellation":   func(b *fakeBroker, cancel func()) { b.cancel = cancel },
}

var (
	scanMethods = []string{"Source.Open", "Reader.Fetch", "Delivery.Load", "Selector", "Reader.Close"}
	moveMethods = append([]string{"Reader.Ack", "Sink.Open", "Sink.Send", "Confirmation.Wait", "Ledger.Flush", "Throttle.Watch", "Throttle.Wait"}, scanMethods...)
)

// runWithEachCallFailing runs test once for each fault mode and each call that it makes to one of methods.
func runWithEachCallFailing(t *testing.T, methods []string, test func(t *testing.T, ctx context.Context, b *fakeBroker)) {
	for _, method := range methods {
		for modeName, applyMode := range faultModes {
			for failingCall, hasFailed := 1, true; hasFailed; failingCall++ {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					b := newFakeBroker()
					b.failingMethod, b.failingCall = method, failingCall
					applyMode(b, cancel)
					test(t, ctx, b)
					hasFailed = b.hasFailed
					if b.unreleasedCount != 0 {
						t.Errorf("%d deliveries were not released exactly once", b.unreleasedCount)
					}
					if failingCall == 1 && !hasFailed {
						t.Error("the method was never called")
					}
					if t.Failed() {
						t.Logf("call %d of %s failed %s; source %v, destination %v", failingCall, method, modeName, b.source, b.destination)
					}
				})
			}
		}
	}
}

// countDuplicates fails the test if a message is in neither queue.
func countDuplicates(t *testing.T, b *fakeBroker) int64 {
	all := slices.Concat(b.source, b.destination)
	for id := range messageCount {
		if !slices.Contains(all, id) {
			t.Errorf("message %d is lost", id)
		}
	}
	return int64(len(all) - messageCount)
}

func assertCountsMatch(t *testing.T, b *fakeBroker, mv *move.Move, result move.Result) {
	t.Helper()
	if duplicateCount := countDuplicates(t, b); duplicateCount > result.MaxDuplicateCount {
		t.Errorf("%d duplicates, and at most %d reported", duplicateCount, result.MaxDuplicateCount)
	}
	if entryCount := mv.Ledger.(*fakeLedger).entryCount; entryCount != result.MovedCount || result.MovedCount > int64(len(b.destination)) {
		t.Errorf("%d reported as moved, with %d ledger entries", result.MovedCount, entryCount)
	}
	if mv.Limit > 0 && result.MovedCount > mv.Limit {
		t.Errorf("moved %d with a limit of %d", result.MovedCount, mv.Limit)
	}
}

func TestMoveLosesNothingWhenAnyCallFails(t *testing.T) {
	for _, test := range []struct {
		divisor                   int
		limit                     int64
		follow                    time.Duration
		republishes, hasConsumers bool
	}{
		{divisor: 1}, {divisor: 3}, {divisor: 1, limit: 5}, {divisor: 2, limit: 3},
		{divisor: 3, republishes: true}, {divisor: 3, republishes: true, hasConsumers: true}, {divisor: 2, follow: 5 * time.Millisecond},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			methods := moveMethods
			if test.divisor > 1 {
				methods = append([]string{"Reader.Retain"}, methods...)
			}
			runWithEachCallFailing(t, methods, func(t *testing.T, ctx context.Context, b *fakeBroker) {
				b.republishes, b.hasConsumers = test.republishes, test.hasConsumers
				mv := b.newMove(test.divisor)
				mv.Limit, mv.Follow = test.limit, test.follow
				result, err := mv.Run(ctx)
				assertCountsMatch(t, b, mv, result)
				isLeftBehind := func(id int) bool { return id%test.divisor == 0 && !slices.Contains(b.destination, id) }
				if err == nil && test.limit == 0 && test.follow == 0 && slices.ContainsFunc(b.source, isLeftBehind) {
					t.Error("the move succeeded and left a selected message in the source")
				}
				if b.cancel != nil && result.MaxDuplicateCount > 0 {
					t.Errorf("a cancellation reported %d duplicates", result.MaxDuplicateCount)
				}
			})
		})
	}
}

func TestScanChangesNothingWhenAnyCallFails(t *testing.T) {
	runWithEachCallFailing(t, append([]string{"Reader.Retain"}, scanMethods...), func(t *testing.T, ctx context.Context, b *fakeBroker) {
		expected := slices.Clone(b.source)
		result, err := (&move.Scan{Source: fakeSource{b}, Select: b.newSelector(2), Control: &move.Control{}}).Run(ctx)
		if !slices.Equal(b.source, expected) || b.openCount > 1 {
			t.Errorf("the scan changed the source, or opened it %d times", b.openCount)
		}
		if err == nil && (!result.IsComplete || result.SelectedCount != messageCount/2) {
			t.Errorf("the scan succeeded with %+v", result)
		}
		if b.hasFailed && b.cancel == nil && !errors.Is(err, errInjected) {
			t.Errorf("the scan returned %v", err)
		}
	})
}

func TestMoveReconnectsOnlyAfterProgress(t *testing.T) {
	for unsendableID, expectedOpenCount := range map[int]int{0: 1, 9: 2} {
		synctest.Test(t, func(t *testing.T) {
			b := newFakeBroker()
			mv := b.newMove(1)
			mv.Select = func(_ context.Context, msg *message.Message) (move.Decision, error) {
				synctest.Wait() // The earlier batches are acked first.
				if parseID(msg) >= unsendableID/fakeBatchSize*fakeBatchSize {
					return move.Decision{}, errInjected
				}
				return move.Decision{IsSelected: true}, nil
			}
			if _, err := mv.Run(t.Context()); err == nil || b.openCount != expectedOpenCount {
				t.Errorf("opened the source %d times, expected %d; error %v", b.openCount, expectedOpenCount, err)
			}
		})
	}
}

func TestScanReportsPartialResult(t *testing.T) {
	b := newFakeBroker()
	result, err := (&move.Scan{Source: fakeSource{b}, Select: b.newSelector(1), Control: &move.Control{}, MaxScanCount: 6}).Run(t.Context())
	if err != nil || result.IsComplete || result.ScannedCount != 6 || result.InitialCount != messageCount {
		t.Errorf("%+v, %v", result, err)
	}
}
