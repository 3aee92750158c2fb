package management

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

// Overview is the cluster-wide information from /api/overview.
type Overview struct {
	Cluster      string `json:"cluster_name"`
	Version      string `json:"rabbitmq_version"`
	RatesMode    string `json:"rates_mode"`
	DisableStats bool   `json:"disable_stats"`
	Listeners    []struct {
		Node, Protocol string
		Port           NullInt64
	} `json:"listeners"`
}

// HasHistory reports whether the broker keeps message counters and their history.
func (o Overview) HasHistory() bool { return !o.DisableStats && o.RatesMode != "none" }

// FindPrometheusURL returns the URL of the Prometheus listener of a single-node broker, or nil.
func (c *Client) FindPrometheusURL(o Overview) *url.URL {
	var found *url.URL
	for _, l := range o.Listeners {
		if l.Node != o.Listeners[0].Node {
			return nil // each node reports only its own queues, and the addresses of the other nodes are unknown
		}
		if scheme, ok := strings.CutSuffix(l.Protocol, "/prometheus"); ok {
			found = &url.URL{Scheme: scheme, Host: net.JoinHostPort(c.currentAPIURL().Hostname(), fmt.Sprint(l.Port.Value))}
		}
	}
	return found
}

// FetchOverview reads the cluster's name, version and statistics mode.
func (c *Client) FetchOverview(ctx context.Context) (Overview, error) {
	return fetchPath[Overview](ctx, c, selectColumns("cluster_name", "rabbitmq_version", "rates_mode", "disable_stats", "listeners"), "overview")
}

// FetchClusterID returns the ID that distinguishes clusters with the same name, or "" if the user cannot read it.
func (c *Client) FetchClusterID(ctx context.Context) string {
	id, err := fetchPath[struct{ Value string }](ctx, c, nil, "global-parameters", "internal_cluster_id")
	debuglog.IgnoreError("fetch the cluster ID", err)
	return id.Value
}

// Node is the state of a cluster member, with its memory and disk use and their alarm thresholds.
type Node struct {
	Name      string    `json:"name"`
	Running   bool      `json:"running"`
	MemUsed   NullInt64 `json:"mem_used"`
	MemLimit  NullInt64 `json:"mem_limit"`
	MemAlarm  bool      `json:"mem_alarm"`
	DiskFree  NullInt64 `json:"disk_free"`
	DiskLimit NullInt64 `json:"disk_free_limit"`
	DiskAlarm bool      `json:"disk_free_alarm"`

	RunQueueLength    NullInt64  `json:"run_queue"`
	ProcessorCount    NullInt64  `json:"processors"`
	OpenedConnections TimeSeries `json:"connection_created_details"`
	ClosedConnections TimeSeries `json:"connection_closed_details"`
}

// ListNodes lists the cluster's members. It needs the monitoring tag.
func (c *Client) ListNodes(ctx context.Context) ([]Node, error) {
	query := selectColumns("name", "running", "mem_used", "mem_limit", "mem_alarm", "disk_free", "disk_free_limit", "disk_free_alarm",
		"run_queue", "processors", "connection_created_details", "connection_closed_details")
	return fetchPath[[]Node](ctx, c, query, "nodes")
}

// ListAlarms lists the active resource alarms. Unlike ListNodes, it does not lag and needs only the management tag.
func (c *Client) ListAlarms(ctx context.Context) ([]string, error) {
	type report struct {
		Alarms []struct{ Node, Resource string }
	}
	healthCheck := request{method: http.MethodGet, path: []string{"health", "checks", "alarms"}, acceptedStatus: http.StatusServiceUnavailable}
	r, err := fetchJSON[report](ctx, c, healthCheck)
	var alarms []string
	for _, a := range r.Alarms {
		alarms = append(alarms, fmt.Sprintf("%s alarm on %s", a.Resource, a.Node))
	}
	return alarms, err
}

// FetchUserTags returns the user's management tags.
func (c *Client) FetchUserTags(ctx context.Context) ([]string, error) {
	user, err := fetchPath[struct{ Tags StringList }](ctx, c, nil, "whoami")
	return user.Tags, err
}
