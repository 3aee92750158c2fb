package messages

import (
	"strconv"
	"testing"
	"time"

	"github.com/spillway-mq/spillway/internal/message"
)

func TestGrouperMergesErrorsThatDifferInNumbers(t *testing.T) {
	grouper, start := newMessageGrouper(nil, nil), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	for index, errorText := range []string{"timeout", "order 4711 not found", "order 4712 not found"} {
		failure := message.Failure{Queue: "orders", Reason: "rejected", Error: errorText, At: start.Add(time.Duration(index) * time.Hour)}
		grouper.addMessage(&message.Message{}, func() message.Failure { return failure })
	}
	groups := grouper.listGroups()
	if len(groups) != 2 || groups[0].Count != 2 || groups[0].Newest.Sub(*groups[0].Oldest) != time.Hour {
		t.Errorf("%d groups, the largest is %+v", len(groups), groups[0])
	}
}

func TestGrouperBoundsTheGroupCount(t *testing.T) {
	grouper := newMessageGrouper(nil, nil)
	for index := range maxGroupCount + 3 {
		grouper.addMessage(&message.Message{}, func() message.Failure { return message.Failure{Queue: strconv.Itoa(index)} })
	}
	if len(grouper.groups) != maxGroupCount || grouper.ungroupedCount != 3 {
		t.Errorf("%d groups and %d ungrouped messages", len(grouper.groups), grouper.ungroupedCount)
	}
}
