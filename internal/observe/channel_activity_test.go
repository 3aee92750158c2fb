package observe

import (
	"encoding/json"
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/broker/management"
)

// buildTimeSeries returns counts, which are oldest first and 5 s apart, in the broker's format.
func buildTimeSeries(t *testing.T, counts []int) (series management.TimeSeries) {
	t.Helper()
	var samples []map[string]int
	for i := len(counts) - 1; i >= 0; i-- {
		samples = append(samples, map[string]int{"sample": counts[i], "timestamp": 5000 * i})
	}
	data, err := json.Marshal(map[string]any{"samples": samples})
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &series); err != nil {
		t.Fatal(err)
	}
	return series
}

func TestSummarizeChannel(t *testing.T) {
	for name, test := range map[string]struct {
		deliveries, acks []int
		unackedCount     int64
		expected         diagnose.ChannelActivity
	}{
		"hung": {[]int{5, 20, 20, 20, 20}, []int{5, 10, 10, 10, 10}, 10,
			diagnose.ChannelActivity{NoAckSeconds: 15, NoDeliverySeconds: 15, NoTrafficSeconds: 15}},
		"hung, unlimited":   {[]int{5, 10, 20, 30, 40}, []int{5, 5, 5, 5, 5}, 35, diagnose.ChannelActivity{NoAckSeconds: 15}},
		"idle until now":    {[]int{5, 5, 5, 5, 6}, []int{5, 5, 5, 5, 5}, 1, diagnose.ChannelActivity{}},
		"new channel":       {[]int{0, 0, 0, 10, 10}, []int{0, 0, 0, 0, 0}, 10, diagnose.ChannelActivity{NoAckSeconds: 5, NoDeliverySeconds: 5, NoTrafficSeconds: 5}},
		"rejecting":         {[]int{10, 20, 30, 40, 50}, []int{0, 0, 0, 0, 0}, 2, diagnose.ChannelActivity{}},
		"after a long job":  {[]int{6, 6, 6, 7, 9}, []int{5, 5, 5, 6, 8}, 1, diagnose.ChannelActivity{MaxAckGapSeconds: 10}},
		"without a history": {nil, nil, 3, diagnose.ChannelActivity{}},
	} {
		stats := management.Stats{DeliverSeries: buildTimeSeries(t, test.deliveries), AckSeries: buildTimeSeries(t, test.acks)}
		if actual := *summarizeChannel(management.Channel{Unacked: test.unackedCount, Stats: stats}); actual != test.expected {
			t.Errorf("%s: activity is %+v, expected %+v", name, actual, test.expected)
		}
	}
}
