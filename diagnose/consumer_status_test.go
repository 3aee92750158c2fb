package diagnose

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestListConsumerStatusesOrdersAndLeavesUnknownValuesNil(t *testing.T) {
	queue := &Queue{ConsumerDetails: []Consumer{
		{Connection: "auto-ack", AutoAck: true, Unacked: new(int64(0)), AckRate: new(0.0)},
		{Connection: "fast", Prefetch: 10, Unacked: new(int64(2)), AckRate: new(50.0)},
		{Connection: "shared", Prefetch: 10, Unacked: new(int64(15)), AckRate: new(5.0), ChannelConsumerCount: 2},
		{Connection: "unlisted", Prefetch: 10},
		{Connection: "long job", Prefetch: 10, Unacked: new(int64(1)), AckRate: new(0.0), Activity: &ChannelActivity{NoAckSeconds: 90}},
		{Connection: "hung", Channel: "hung (1)", Prefetch: 10, Unacked: new(int64(10)), AckRate: new(0.0), Activity: &ChannelActivity{NoAckSeconds: 30}},
	}}
	verdict := &Verdict{State: Slow, Cause: SomeConsumersHung, hungChannels: []string{"hung (1)"}}
	expected := []ConsumerStatus{
		{DisplayName: "hung", Prefetch: new(10), Unacked: new(int64(10)), AckRate: new(0.0), IdleSeconds: new(30.0), IsHung: new(true)},
		{DisplayName: "long job", Prefetch: new(10), Unacked: new(int64(1)), AckRate: new(0.0), IdleSeconds: new(90.0), IsHung: new(false)},
		{DisplayName: "shared", Prefetch: new(10), IdleSeconds: new(0.0), IsHung: new(false),
			SharedChannel: &ChannelTotals{ConsumerCount: 2, Unacked: new(int64(15)), AckRate: new(5.0)}},
		{DisplayName: "fast", Prefetch: new(10), Unacked: new(int64(2)), AckRate: new(50.0), IdleSeconds: new(0.0), IsHung: new(false)},
		{DisplayName: "auto-ack", Prefetch: new(0), Unacked: new(int64(0)), IsAutoAck: true},
		{DisplayName: "unlisted", Prefetch: new(10)},
	}
	for index := range expected {
		expected[index].Connection = &expected[index].DisplayName
	}
	if diff := cmp.Diff(expected, ListConsumerStatuses(queue, verdict, time.Time{})); diff != "" {
		t.Error(diff)
	}
}

func TestBuildKickArgvUsesOnlyUniquePrintableNames(t *testing.T) {
	names := NewConnectionNames([]Consumer{{Connection: "1", Label: "unique"}, {Connection: "1", Label: "unique"},
		{Connection: "2", Label: "replica"}, {Connection: "3", Label: "replica"}, {Connection: "4"}, {Connection: "5", Label: "\x1b[2J"}})
	expected := []string{"kick", "q", "--connection", "unique", "--connection", "2", "--connection", "4", "--connection", "5"}
	if diff := cmp.Diff(expected, names.BuildKickArgv("q", "1", "2", "4", "5")); diff != "" {
		t.Error(diff)
	}
}
