package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/spillway-mq/spillway/diagnose"
	"github.com/spillway-mq/spillway/internal/text"
)

// maxListedNames limits the queue and cluster names in one message.
const maxListedNames = 5

// inventory lists the queues that a query selects in Prometheus.
type inventory struct {
	identities identities
	// cluster is PrometheusConfig.Cluster.
	cluster string
	// depthSeries has the labels of the ready gauges of each queue in scope, and of their retry and dead-letter queues.
	depthSeries map[diagnose.Key][]model.Metric
}

func (p *Prometheus) fetchInventory(ctx context.Context, query Query) (*inventory, error) {
	selector := "{" + formatMatcher(model.MetricNameLabel, append(listMetricNames(readyGauge), identityMetric)) + "}"
	labelSets, err := p.client.listSeries(ctx, []string{selector}, query.Start, query.End)
	if err != nil {
		return nil, err
	}
	inv := &inventory{identities: identities{}, cluster: p.cluster, depthSeries: map[diagnose.Key][]model.Metric{}}
	var all []model.Metric
	for _, labelSet := range labelSets {
		labels := model.Metric(labelSet)
		if labels[model.MetricNameLabel] == identityMetric {
			inv.identities.add(labels)
		} else if getQueueKey(labels).Name != "" {
			all = append(all, labels)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("the Prometheus server at %s has %w of any queue from %s to %s; the time is outside its retention, "+
			"or it does not scrape per-queue metrics. %s", p.client.address, ErrNoData, FormatTime(query.Start), FormatTime(query.End), pluginDialect.scrapeAdvice)
	}
	inCluster := slices.DeleteFunc(slices.Clone(all), func(labels model.Metric) bool { return !inv.identities.matchesCluster(labels, p.cluster) })
	if len(inCluster) == 0 {
		return nil, fmt.Errorf("the Prometheus server has %w of cluster %q in that range; set --cluster to LABEL=VALUE or one of %s",
			ErrNoData, p.cluster, text.FormatList(inv.listClusterNames(all), maxListedNames))
	}
	err = inv.selectQueues(inCluster, query)
	if err != nil {
		return nil, err
	}
	for _, key := range inv.listKeys() {
		choices := inv.identities.listClusterChoices(inv.depthSeries[key])
		if len(choices) > 0 {
			return nil, &AmbiguousClusterError{key, choices}
		}
	}
	return inv, nil
}

// selectQueues fills depthSeries. It returns an error if no queue is in scope, or if a queue that the query names is missing.
func (inv *inventory) selectQueues(all []model.Metric, query Query) error {
	groups, vhosts := map[diagnose.Key]bool{}, map[string]bool{}
	var names []string
	for _, labels := range all {
		key := getQueueKey(labels)
		vhosts[key.Vhost] = true
		if !query.Scope.AllVhosts && key.Vhost != cmp.Or(query.Vhost, "/") {
			continue
		}
		names = append(names, key.Name)
		if query.Scope.Match(key.Name) {
			groups[getGroupKey(key)] = true
		}
	}
	if len(names) == 0 {
		return fmt.Errorf("the Prometheus server has %w of vhost %q in that range; add --all-vhosts, or set --vhost to one of %s",
			ErrNoData, query.Vhost, text.FormatList(slices.Sorted(maps.Keys(vhosts)), maxListedNames))
	}
	err := ValidatePatterns(query.Scope, names)
	if err != nil {
		return err
	}
	for _, labels := range all {
		key := getQueueKey(labels)
		if groups[getGroupKey(key)] {
			inv.depthSeries[key] = append(inv.depthSeries[key], labels)
		}
	}
	return nil
}

// getGroupKey returns what a work queue shares with its retry and dead-letter queues.
func getGroupKey(key diagnose.Key) diagnose.Key {
	return (&diagnose.Queue{Vhost: key.Vhost, Name: key.Name}).GroupKey()
}

func compareKeys(a, b diagnose.Key) int {
	return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
}

func (inv *inventory) listKeys() []diagnose.Key {
	return slices.SortedFunc(maps.Keys(inv.depthSeries), compareKeys)
}

// includesSeries reports whether a series belongs to a selected queue of the selected cluster.
func (inv *inventory) includesSeries(labels model.Metric) bool {
	return inv.depthSeries[getQueueKey(labels)] != nil && inv.identities.matchesCluster(labels, inv.cluster)
}

// listClusterNames returns the distinct cluster names of series. The job stands in for a missing name.
func (inv *inventory) listClusterNames(series []model.Metric) []string {
	names := map[string]bool{}
	for _, labels := range series {
		names[cmp.Or(inv.identities.getClusterName(labels), string(labels["job"]), "Prometheus")] = true
	}
	return slices.Sorted(maps.Keys(names))
}

func (inv *inventory) formatClusterName() string {
	return strings.Join(inv.listClusterNames(slices.Concat(slices.Collect(maps.Values(inv.depthSeries))...)), ", ")
}

// listQueueLabels returns the elements of queueLabels that the selected queues use.
func (inv *inventory) listQueueLabels() []string {
	return slices.DeleteFunc(slices.Clone(queueLabels), func(label string) bool {
		for _, series := range inv.depthSeries {
			if slices.ContainsFunc(series, func(labels model.Metric) bool { return labels[model.LabelName(label)] != "" }) {
				return false
			}
		}
		return true
	})
}
