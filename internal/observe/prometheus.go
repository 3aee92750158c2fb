package observe

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/spillway-mq/spillway/diagnose"
)

// counterAdders maps the suffix of a metric name to the function that adds its increase to a sample.
var counterAdders = map[string]func(s *diagnose.Sample, n int64){
	"_messages_published_total":     func(s *diagnose.Sample, n int64) { s.Published += n },
	"_messages_delivered_ack_total": func(s *diagnose.Sample, n int64) { s.Delivered += n },
	"_messages_delivered_total":     func(s *diagnose.Sample, n int64) { s.AutoAcked += n },
	"_messages_redelivered_total":   func(s *diagnose.Sample, n int64) { s.Redelivered += n },
	"_messages_acked_total":         func(s *diagnose.Sample, n int64) { s.Acked += n },
	"_get_ack_total":                func(s *diagnose.Sample, n int64) { s.Delivered += n; s.Polled += n },
	"_get_total":                    func(s *diagnose.Sample, n int64) { s.AutoAcked += n; s.Polled += n },
}

// seriesValue is the current value of one Prometheus series.
type seriesValue struct {
	id         string // host, metric name and label values
	metricName string
	queue      diagnose.Key
	value      float64
}

// scrapeEndpoints reads every endpoint and updates the totals. After an error the totals are unchanged.
func (s *sampler) scrapeEndpoints(ctx context.Context, o *Observer) error {
	query := url.Values{"family": {"queue_consumer_count", "queue_delivery_metrics", "queue_exchange_metrics"}}
	if o.policySet.MajorVersion() < 4 {
		query["family"] = []string{"queue_consumer_count", "channel_queue_metrics", "channel_queue_exchange_metrics"}
	}
	if o.vhost != "" {
		query.Set("vhost", o.vhost)
	}
	var values []seriesValue
	for _, endpoint := range s.endpoints {
		target := *endpoint
		pathPrefix, _, _ := strings.Cut(target.Path, "/metrics")
		target.Path = strings.TrimRight(pathPrefix, "/") + "/metrics/detailed"
		target.RawPath = ""
		target.RawQuery = query.Encode()
		body, err := o.client.FetchURL(ctx, "Prometheus", &target)
		if err != nil {
			return err
		}
		parsed, err := parseSeriesValues(target.Host, body)
		if err != nil {
			return err
		}
		values = append(values, parsed...)
	}
	s.updateTotals(values)
	return nil
}

// parseSeriesValues parses body, which host returned in the Prometheus text format.
func parseSeriesValues(host string, body []byte) ([]seriesValue, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("%s did not return Prometheus metrics (%w); use the port of RabbitMQ's Prometheus plugin, which is usually 15692", host, err)
	}
	var values []seriesValue
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			series := seriesValue{id: host + name, metricName: name}
			series.value = metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + metric.GetUntyped().GetValue()
			for _, label := range metric.GetLabel() {
				series.id += "\x00" + label.GetValue()
				switch label.GetName() {
				case "queue":
					series.queue.Name = label.GetValue()
				case "vhost", "queue_vhost":
					series.queue.Vhost = label.GetValue()
				}
			}
			values = append(values, series)
		}
	}
	return values, nil
}

// updateTotals replaces the consumer counts, and adds the increase of each counter series to the totals of its queue.
func (s *sampler) updateTotals(values []seriesValue) {
	s.consumers = map[diagnose.Key]int64{}
	currentValues := map[string]float64{}
	for _, series := range values {
		if strings.HasSuffix(series.metricName, "_queue_consumers") {
			s.consumers[series.queue] = max(s.consumers[series.queue], int64(series.value))
		}
		addIncrease := findCounterAdder(series.metricName)
		_, isDuplicate := currentValues[series.id] // the same endpoint may be configured twice
		if addIncrease == nil || isDuplicate {
			continue
		}
		if s.totals[series.queue] == nil {
			s.totals[series.queue] = &diagnose.Sample{}
		}
		addIncrease(s.totals[series.queue], int64(max(0, series.value-s.lastValues[series.id])))
		currentValues[series.id] = series.value
	}
	s.lastValues = currentValues
}

func findCounterAdder(metricName string) func(*diagnose.Sample, int64) {
	for suffix, adder := range counterAdders {
		if strings.HasSuffix(metricName, suffix) {
			return adder
		}
	}
	return nil
}
