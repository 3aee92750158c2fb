package lock

import (
	"errors"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

func TestListHoldersOmitsDestinationAndUnavailableLocks(t *testing.T) {
	newer := Holder{ID: "newer", Action: "replay", Queue: "dlq", Actor: "ana", Machine: "host", Reason: "incident", Since: time.Unix(200, 0).UTC()}
	older := Holder{ID: "older", Since: time.Unix(100, 0).UTC()}
	holders := ListHolders([]management.Queue{
		{Name: "spillway.lock.dlq", Arguments: management.Definition(newer.Arguments())},
		{Name: "spillway.lock-consumers.dlq", Arguments: management.Definition(older.Arguments())},
		{Name: "spillway.lock.failed", State: "down"},
		{Name: "spillway.lock.destination", Arguments: management.Definition{destinationArgument: "true"}},
		{Name: "orders"},
	})
	if len(holders) != 2 || holders[0] != older || holders[1] != newer {
		t.Errorf("holders = %+v", holders)
	}
}

func TestBuildQueueName(t *testing.T) {
	lock := &Lock{Kind: KindMessages, Holder: Holder{Queue: "orders"}}
	for index, expected := range []string{"spillway.lock.orders", "spillway.lock2.orders", "spillway.lock3.orders"} {
		if actual := lock.buildQueueName(index); actual != expected {
			t.Errorf("buildQueueName(%d) = %q, expected %q", index, actual, expected)
		}
	}
}

func TestOwnStaleLockIsNotHeldError(t *testing.T) {
	lock := &Lock{Holder: Holder{ID: "own"}}
	for holderID, expected := range map[string]bool{"own": false, "other": true, "": true} {
		if _, isHeld := errors.AsType[*HeldError](lock.newHeldError(Holder{ID: holderID})); isHeld != expected {
			t.Errorf("holder %q: isHeld = %t, expected %t", holderID, isHeld, expected)
		}
	}
}
