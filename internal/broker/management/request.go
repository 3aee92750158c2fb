package management

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/wait"
)

// request is one management API request. Each element of path is escaped, so an object name cannot add path segments.
type request struct {
	method         string
	path           []string
	query          url.Values
	body           []byte
	header         http.Header
	encoding       pathEncoding
	token          string // the bearer token, or "" for basic authentication
	acceptedStatus int    // an error status whose body is a valid response
}

// fetchPath sends a GET request for path, which is relative to /api, and decodes the response.
func fetchPath[T any](ctx context.Context, c *Client, query url.Values, path ...string) (T, error) {
	return fetchJSON[T](ctx, c, request{method: http.MethodGet, path: path, query: query})
}

// fetchJSON sends r, with retries, and decodes the response.
func fetchJSON[T any](ctx context.Context, c *Client, r request) (T, error) {
	var v T
	reply, err := c.sendWithRetry(ctx, r)
	if err != nil {
		return v, err
	}
	if err := decodeResponse(reply, &v); err != nil {
		return v, fmt.Errorf("%s did not return a RabbitMQ management API response (%w); check --api and its path prefix", c.currentAPIURL(), err)
	}
	return v, nil
}

// maxReadAttempts and readBackoff retry a read for 1.4 s after status 500. The broker returns that status
// on a node that has just started, and when a listed object is deleted during the request.
const maxReadAttempts = 4

var readBackoff = wait.Backoff{Initial: 200 * time.Millisecond, Max: time.Second}

// sendWithRetry sends r, which must be idempotent, and repeats it after status 500.
func (c *Client) sendWithRetry(ctx context.Context, r request) ([]byte, error) {
	var reply []byte
	var lastErr error
	attemptCount := 0
	isTransient := func(err error) bool { return errors.Is(err, brokererr.ErrInternal) && attemptCount < maxReadAttempts }
	err := wait.Retry(ctx, r.method+" /api/"+r.path[0], readBackoff, isTransient, func() error {
		attemptCount++
		reply, lastErr = c.sendWithFailover(ctx, r)
		return lastErr
	})
	if errors.Is(lastErr, brokererr.ErrUnreachable) {
		return nil, lastErr // unlike the cause of an expired ctx, it names the host
	}
	return reply, err
}

// sendAndLog sends req and writes one debug line, which has no credentials, query or body.
func (c *Client) sendAndLog(req *http.Request) (*http.Response, error) {
	start := time.Now()
	resp, err := c.httpClient.Do(req)
	attributes := []any{"method", req.Method, "host", req.URL.Host, "path", req.URL.EscapedPath(), "duration", time.Since(start)}
	if err != nil {
		// The outer *url.Error quotes the full URL.
		slog.Debug("HTTP request failed", append(attributes, "error", errors.Unwrap(err))...)
		return nil, err
	}
	c.recordLatency(time.Since(start))
	slog.Debug("HTTP request", append(attributes, "status", resp.StatusCode)...)
	return resp, nil
}

// MinLatency returns the duration of the fastest request, or 0 before the first response.
func (c *Client) MinLatency() time.Duration { return time.Duration(c.minLatency.Load()) }

func (c *Client) recordLatency(latency time.Duration) {
	if shortest := c.MinLatency(); shortest == 0 || latency < shortest {
		c.minLatency.Store(int64(latency))
	}
}

// selectColumns returns a query that limits a response to the fields in names.
func selectColumns(names ...string) url.Values {
	return url.Values{"columns": {strings.Join(names, ",")}}
}

func (c *Client) currentAPIURL() *url.URL { return c.API[c.apiNodeIndex.Load()] }

// sendWithFailover sends r to each node in turn until one is reachable. If none is, it returns the first error.
func (c *Client) sendWithFailover(ctx context.Context, r request) ([]byte, error) {
	var firstErr error
	start := int(c.apiNodeIndex.Load())
	for i := range c.API {
		nodeIndex := (start + i) % len(c.API)
		reply, err := c.sendWithPathCheck(ctx, c.API[nodeIndex], r)
		if !errors.Is(err, brokererr.ErrUnreachable) {
			c.apiNodeIndex.Store(int32(nodeIndex))
			return reply, err
		}
		if firstErr == nil {
			firstErr = err
		}
		slog.Debug("management API node is unreachable", "host", c.API[nodeIndex].Host, "remaining_nodes", len(c.API)-i-1)
	}
	return nil, firstErr
}

func (c *Client) sendToNode(ctx context.Context, base *url.URL, r request) ([]byte, error) {
	target := base.String() + "/api"
	for _, part := range r.path {
		target += "/" + r.encoding.escapeSegment(part)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target+"?"+r.query.Encode(), bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	for name, values := range r.header {
		req.Header[name] = values
	}
	req.Header.Set("Content-Type", "application/json")
	login := c.ManagementLogin()
	if r.token != "" {
		req.Header.Set("Authorization", "Bearer "+r.token)
	} else {
		req.SetBasicAuth(login.User, login.Password)
	}
	var reply []byte
	resp, err := c.sendAndLog(req)
	if err == nil {
		defer resp.Body.Close()
		c.recordClockSkew(resp.Header)
		reply, err = io.ReadAll(io.LimitReader(resp.Body, maxReplySize))
	}
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, brokererr.NewUnreachable("the management API", base.Host, err,
			"check that RabbitMQ is running on that host, run `rabbitmq-plugins enable rabbitmq_management`, or set the address with --api")
	case resp.StatusCode < http.StatusMultipleChoices || resp.StatusCode == r.acceptedStatus:
		return reply, nil
	}
	return nil, c.translateErrorResponse(base, resp, reply, r)
}

func (c *Client) recordClockSkew(header http.Header) {
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		c.clockSkew.Store(int64(time.Until(date)))
	}
}

// FetchURL reads a URL outside the management API, such as a Prometheus endpoint, with the same TLS settings.
// service names the endpoint in errors.
func (c *Client) FetchURL(ctx context.Context, service string, u *url.URL) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.sendAndLog(req)
	if err != nil {
		return nil, brokererr.NewUnreachable(service, u.Host, err, "check its port, and that the plugin is enabled")
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s at %s returned %s; check its address", service, u.Host, resp.Status)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxReplySize))
}
