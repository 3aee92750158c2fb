package history

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/spillway-mq/spillway/internal/observe"
	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
	"github.com/spillway-mq/spillway/internal/testutil/promtest"
)

func fetchLastHour(t *testing.T, config PrometheusConfig, pattern string) (*History, error) {
	t.Helper()
	source, err := NewPrometheus(config)
	brokertest.RequireNoError(t, err)
	return source.Fetch(t.Context(), Query{Scope: observe.Scope{Patterns: []string{pattern}}, Start: time.Now().Add(-time.Hour), End: time.Now()})
}

func TestFetchSeparatesClustersWithinSampleLimit(t *testing.T) {
	const scrapeCount = 100
	var series []promtest.Series
	addSeries := func(selector string, value int64) {
		series = append(series, promtest.Series{Selector: selector, Start: time.Now().Add(-30 * time.Minute), Interval: 15 * time.Second, Count: scrapeCount,
			GetValue: func(int) int64 { return value }})
	}
	for i := range 4 {
		addSeries(fmt.Sprintf(`rabbitmq_queue_messages_ready{queue="split-%d"}`, i), 1)
		addSeries(fmt.Sprintf(`rabbitmq_channel_messages_acked_total{queue="large",channel="%d"}`, i), 1)
	}
	addSeries(`rabbitmq_queue_messages_ready{queue="large"}`, 1)
	for i, name := range []string{"a", "b"} {
		addSeries(fmt.Sprintf(`rabbitmq_identity_info{instance="node-%s",rabbitmq_cluster=%[1]q}`, name), 1)
		addSeries(fmt.Sprintf(`rabbitmq_queue_messages_ready{queue="by-identity",instance="node-%s"}`, name), int64(i))
		addSeries(fmt.Sprintf(`rabbitmq_queue_messages_ready{queue="by-label",namespace=%q}`, name), int64(i))
		addSeries(fmt.Sprintf(`rabbitmq_queue_messages_ready{queue="by-value",instance=%q}`, name), int64(1000*i))
	}
	url := promtest.StartServer(t, promtest.Backfill(t, series), fmt.Sprint("--query.max-samples=", 3*scrapeCount))

	for queue, choices := range map[string][]string{
		"by-identity": {"a", "b"}, "by-label": {"namespace=a", "namespace=b"}, "by-value": {"instance=a", "instance=b"},
	} {
		_, err := fetchLastHour(t, PrometheusConfig{URL: url}, queue)
		ambiguous, isAmbiguous := errors.AsType[*AmbiguousClusterError](err)
		if !isAmbiguous || !cmp.Equal(ambiguous.Choices, choices) {
			t.Errorf("%s: error = %v, expected the choices %v", queue, err, choices)
		}
		past, err := fetchLastHour(t, PrometheusConfig{URL: url, Cluster: choices[1]}, queue)
		if err != nil || past.Queues[0].Samples[0].Ready == 0 {
			t.Errorf("%s: cluster %s did not select the second series; error = %v", queue, choices[1], err)
		}
	}
	past, err := fetchLastHour(t, PrometheusConfig{URL: url}, "split-*")
	if err != nil || len(past.Queues) != 4 {
		t.Errorf("expected 4 queues from a batch above the sample limit; error = %v", err)
	}
	_, err = fetchLastHour(t, PrometheusConfig{URL: url}, "large")
	if !errors.Is(err, ErrSampleLimit) {
		t.Errorf("error = %v, expected ErrSampleLimit", err)
	}
}

func TestFetchReportsServerFailures(t *testing.T) {
	for expected, handler := range map[error]http.HandlerFunc{
		ErrUnauthorized: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		ErrUnreachable:  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		ErrNoData:       func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status":"success","data":[]}`) },
		ErrTimeout: func(_ http.ResponseWriter, request *http.Request) {
			// The server detects the client's disconnection only after the body is read.
			if request.ParseForm() == nil {
				<-request.Context().Done()
			}
		},
	} {
		server := httptest.NewServer(handler)
		config := PrometheusConfig{URL: server.URL}
		if errors.Is(expected, ErrTimeout) {
			config.Timeout = 50 * time.Millisecond
		}
		_, err := fetchLastHour(t, config, "*")
		server.Close()
		if !errors.Is(err, expected) {
			t.Errorf("error = %v, expected %v", err, expected)
		}
	}
}
