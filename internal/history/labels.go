package history

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/model"

	"github.com/spillway-mq/spillway/diagnose"
)

// queueLabels lists the labels that hold a queue name: that of most exporters, and that of OpenTelemetry.
var queueLabels = []string{"queue", "rabbitmq_queue_name"}

// nonClusterLabelPattern matches the labels that can differ within one cluster: those of a queue, a node or a replica of the exporter.
var nonClusterLabelPattern = regexp.MustCompile(`^(__name__|job|state|durable|policy|self|container|endpoint|prometheus|otel_.*)$|` +
	`queue|host|instance|replica|pod|node|zone|hash|revision|version|chart|(^|_)u?id$`)

// target is a scraped endpoint.
type target struct{ job, instance model.LabelValue }

func getTarget(labels model.Metric) target { return target{labels["job"], labels["instance"]} }

func getQueueKey(labels model.Metric) diagnose.Key {
	return diagnose.Key{
		Vhost: string(cmp.Or(labels["queue_vhost"], labels["vhost"], labels["rabbitmq_vhost_name"], "/")),
		Name:  string(cmp.Or(labels["queue"], labels["rabbitmq_queue_name"])),
	}
}

// identities holds the labels of identityMetric for each target. An entry without a job serves the other jobs of that instance.
type identities map[target]model.Metric

func (ids identities) add(labels model.Metric) {
	ids[getTarget(labels)] = labels
	ids[target{instance: labels["instance"]}] = labels
}

func (ids identities) lookup(labels model.Metric) model.Metric {
	if identity := ids[getTarget(labels)]; identity != nil {
		return identity
	}
	return ids[target{instance: labels["instance"]}]
}

// getClusterName returns "" if no label names the cluster. Prometheus renames an exporter's cluster label if the target also has one.
func (ids identities) getClusterName(labels model.Metric) string {
	return string(cmp.Or(labels["rabbitmq_cluster"], labels["exported_cluster"], ids.lookup(labels)["rabbitmq_cluster"], labels["cluster"]))
}

func (ids identities) getNodeName(labels model.Metric) string {
	return string(cmp.Or(ids.lookup(labels)["rabbitmq_node"], labels["instance"]))
}

// matchesCluster reports whether a series belongs to cluster: a cluster name, a job, or LABEL=VALUE pairs separated by commas. "" matches all.
func (ids identities) matchesCluster(labels model.Metric, cluster string) bool {
	if cluster == "" || slices.Contains([]string{ids.getClusterName(labels), string(labels["cluster"]), string(labels["job"])}, cluster) {
		return true
	}
	for pair := range strings.SplitSeq(cluster, ",") {
		name, value, isPair := strings.Cut(pair, "=")
		if !isPair || string(cmp.Or(labels[model.LabelName(name)], ids.lookup(labels)[model.LabelName(name)])) != value {
			return false
		}
	}
	return true
}

// listClusterChoices returns values of --cluster that separate the depth series of one queue, or nil if their labels show one cluster.
func (ids identities) listClusterChoices(series []model.Metric) []string {
	choices := map[string]bool{}
	for i, a := range series {
		for _, b := range series[:i] {
			nameA, nameB := ids.getClusterName(a), ids.getClusterName(b)
			if nameA != "" && nameB != "" && nameA != nameB {
				choices[nameA], choices[nameB] = true, true
				continue
			}
			label := findClusterLabel(a, b, nameA == "" || nameB == "")
			if label != "" {
				choices[formatLabel(a, label)], choices[formatLabel(b, label)] = true, true
			}
		}
	}
	return slices.Sorted(maps.Keys(choices))
}

// findClusterLabel returns a label that puts two series of one metric in different clusters, or "".
func findClusterLabel(a, b model.Metric, comparesJobs bool) model.LabelName {
	if a[model.MetricNameLabel] != b[model.MetricNameLabel] {
		return ""
	}
	for _, label := range slices.Sorted(maps.Keys(a)) {
		isClusterLabel := !nonClusterLabelPattern.MatchString(string(label)) || label == "job" && comparesJobs
		if isClusterLabel && b[label] != "" && a[label] != b[label] {
			return label
		}
	}
	return ""
}

func formatLabel(labels model.Metric, name model.LabelName) string {
	return fmt.Sprintf("%s=%s", name, labels[name])
}

// AmbiguousClusterError is returned if several clusters have a queue with the same vhost and name.
type AmbiguousClusterError struct {
	Queue diagnose.Key
	// Choices lists values of --cluster.
	Choices []string
}

func (e *AmbiguousClusterError) Error() string {
	return fmt.Sprintf("several clusters in Prometheus have the queue %q in vhost %q; set --cluster, or history_cluster in the context, to one of %q",
		e.Queue.Name, e.Queue.Vhost, e.Choices)
}
