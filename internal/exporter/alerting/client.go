package alerting

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/debuglog"
)

const (
	alertsPath = "/api/v2/alerts"
	// requestTimeout is also Prometheus's default timeout for Alertmanager.
	requestTimeout = 10 * time.Second
	// maxResponseBytes bounds the list of active alerts. It allows for 10,000 alerts of 3 KiB.
	maxResponseBytes = 32 << 20
)

// errUnavailable marks a failure that a retry may fix: no response, or a 5xx status.
var errUnavailable = errors.New("unavailable")

// Client calls the API of one Alertmanager. Its errors contain no credentials.
type Client struct {
	alertsURL  url.URL
	httpClient *http.Client
}

// NewClient returns a client for rawURL, which may have a path prefix and credentials for basic authentication.
func NewClient(rawURL string) (*Client, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		// The URL may contain a password, so the error does not repeat it.
		return nil, errors.New("invalid --alertmanager URL; use an http or https URL such as http://alertmanager:9093, and percent-encode any password")
	}
	parsed.Path = strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), alertsPath) + alertsPath
	parsed.RawPath, parsed.RawQuery, parsed.Fragment = "", "", ""
	// A redirect would turn a POST into a GET, whose status 200 would hide the loss of the alerts.
	rejectRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{alertsURL: *parsed, httpClient: &http.Client{Timeout: requestTimeout, CheckRedirect: rejectRedirect}}, nil
}

// Address returns the host, port and path prefix of the Alertmanager.
func (c *Client) Address() string {
	return c.alertsURL.Host + strings.TrimSuffix(c.alertsURL.Path, alertsPath)
}

func (c *Client) postAlerts(ctx context.Context, alerts []Alert) error {
	body, err := json.Marshal(alerts)
	if err != nil {
		return err
	}
	_, err = c.sendRequest(ctx, http.MethodPost, nil, body)
	return err
}

// listActiveAlerts returns the unresolved alerts, including silenced and inhibited ones, that have exactly the labels that Tracker sets.
func (c *Client) listActiveAlerts(ctx context.Context) ([]Alert, error) {
	filter := fmt.Sprintf(`alertname=~"%s|%s"`, BacklogAlertName, BrokerAlertName)
	body, err := c.sendRequest(ctx, http.MethodGet, url.Values{"filter": {filter}}, nil)
	if err != nil {
		return nil, err
	}
	var entries []struct {
		Labels      json.RawMessage `json:"labels"`
		Annotations Annotations     `json:"annotations"`
		StartsAt    time.Time       `json:"startsAt"`
	}
	if err := json.Unmarshal(body, &entries); err != nil {
		return nil, fmt.Errorf("decode the alerts of %s: %w", c.Address(), err)
	}
	var alerts []Alert
	for _, entry := range entries {
		alert := Alert{Annotations: entry.Annotations, StartsAt: entry.StartsAt}
		decoder := json.NewDecoder(bytes.NewReader(entry.Labels))
		decoder.DisallowUnknownFields() // an alert with other labels has another sender, such as a Prometheus rule
		err := decoder.Decode(&alert.Labels)
		debuglog.IgnoreError("decode the labels of an active alert", err)
		if err == nil && (alert.Labels.Severity == Warning || alert.Labels.Severity == Critical) {
			alerts = append(alerts, alert)
		}
	}
	return alerts, nil
}

func (c *Client) sendRequest(ctx context.Context, method string, query url.Values, body []byte) ([]byte, error) {
	target := c.alertsURL
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	startTime := time.Now()
	response, err := c.httpClient.Do(request)
	if err != nil {
		// The outer *url.Error quotes the full URL.
		return nil, fmt.Errorf("the Alertmanager at %s is %w (%w); check that it runs, and check --alertmanager", c.Address(), errUnavailable, errors.Unwrap(err))
	}
	defer response.Body.Close()
	slog.Debug("HTTP request", "method", method, "host", target.Host, "path", target.Path, "duration", time.Since(startTime), "status", response.StatusCode)
	switch {
	case response.StatusCode >= http.StatusInternalServerError:
		return nil, fmt.Errorf("the Alertmanager at %s is %w (status %d); check its log", c.Address(), errUnavailable, response.StatusCode)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("the Alertmanager at %s returned status %d; check the URL and credentials in --alertmanager", c.Address(), response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
}
