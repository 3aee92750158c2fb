package observe

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-mq/spillway/internal/broker/management"
)

func TestDelayedCountCombinesDepthsAndStatistics(t *testing.T) {
	const depthReply = `{"type":"quorum","messages":53,"messages_ready":2,"messages_unacknowledged":1}`
	for _, test := range []struct {
		name, version, statisticsReply string
		expected                       *int64
	}{
		{"current statistics", "4.4.2", `{"messages_delayed":50,"messages_dlx":0}`, new(int64(50))},
		{"stale statistics", "4.4.2", `{"messages_delayed":0,"messages_dlx":0}`, new(int64(50))},
		{"pending dead letters", "4.3.0", `{"messages_delayed":0,"messages_dlx":50}`, new(int64(0))},
		{"release without delays", "4.2.5", `{"messages_dlx":50}`, nil},
	} {
		var listed, statistics management.Queue
		err := errors.Join(json.Unmarshal([]byte(depthReply), &listed), json.Unmarshal([]byte(test.statisticsReply), &statistics))
		if err != nil {
			t.Fatal(err)
		}
		actual := refineDelayedCount(estimateDelayedCount(listed, management.Overview{Version: test.version}), statistics)
		if diff := cmp.Diff(test.expected, actual); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", test.name, diff)
		}
	}
}
