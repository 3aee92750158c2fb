package observe

import (
	"testing"

	"github.com/spillway-mq/spillway/diagnose"
)

func TestTotalsSumIncreasesWhenChannelSeriesChange(t *testing.T) {
	const acked = "rabbitmq_detailed_queue_messages_acked_total"
	const consumers = `rabbitmq_detailed_queue_consumers{vhost="v",queue="q"} 2` + "\n"
	key := diagnose.Key{Vhost: "v", Name: "q"}
	s := sampler{totals: map[diagnose.Key]*diagnose.Sample{}}
	for _, step := range []struct {
		labelsAndValue string
		expectedAcked  int64
	}{
		{`{channel="1",queue_vhost="v",queue="q"} 10`, 10},
		{`{channel="1",queue_vhost="v",queue="q"} 15`, 15},
		{`{channel="2",queue_vhost="v",queue="q"} 4`, 19},
		{`{channel="2",queue_vhost="v",queue="q"} 1`, 19},
	} {
		values, err := parseSeriesValues("host", []byte(consumers+acked+step.labelsAndValue+"\n"))
		if err != nil {
			t.Fatal(err)
		}
		s.updateTotals(append(values, values...)) // a duplicate endpoint must not double the totals
		if s.totals[key].Acked != step.expectedAcked || s.consumers[key] != 2 {
			t.Errorf("%+v: got %d acked and %d consumers", step, s.totals[key].Acked, s.consumers[key])
		}
	}
}
