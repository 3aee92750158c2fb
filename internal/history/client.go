package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/spillway-mq/spillway/internal/text"
)

const (
	// DefaultTimeout bounds each request. It is far above the time that a query of this package needs on a healthy server.
	DefaultTimeout = 30 * time.Second
	// maxErrorLength is the number of characters of a server's response that an error quotes.
	maxErrorLength = 300
)

// The causes of a failed query. An error of Prometheus.Fetch wraps at most one of them.
var (
	ErrUnreachable  = errors.New("is unreachable")
	ErrTimeout      = errors.New("timed out")
	ErrUnauthorized = errors.New("rejected the credentials")
	ErrSampleLimit  = errors.New("is over its sample limit")
)

// PrometheusConfig is the address and the credentials of a Prometheus-compatible query API.
type PrometheusConfig struct {
	// URL may include a user and a password for basic authentication. Password overrides that password.
	URL, Password string
	// Token is a bearer token. It overrides basic authentication.
	Token string
	// Cluster selects one cluster: its name, its job, or LABEL=VALUE pairs separated by commas.
	Cluster string
	// Timeout bounds each request. 0 means DefaultTimeout.
	Timeout time.Duration
}

// client runs queries, and converts their failures to errors that name the next step. It is safe for concurrent use.
type client struct {
	api     v1.API
	address string // without credentials
	timeout time.Duration
	secrets []string

	mu       sync.Mutex
	warnings []string
}

func newClient(config PrometheusConfig) (*client, error) {
	address, err := url.Parse(config.URL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		// The URL may contain a password, so the error does not repeat it.
		return nil, errors.New("invalid history URL; use the http or https URL of a Prometheus server, such as http://prometheus:9090")
	}
	transport := &authTransport{host: address.Host, scheme: address.Scheme, token: config.Token, user: address.User.Username(), password: config.Password}
	if transport.password == "" {
		transport.password, _ = address.User.Password()
	}
	address.User = nil
	address.Path = strings.TrimSuffix(strings.TrimSuffix(address.Path, "/"), "/api/v1")
	apiClient, err := api.NewClient(api.Config{Address: address.String(), RoundTripper: transport})
	if err != nil {
		return nil, err
	}
	c := &client{api: v1.NewAPI(apiClient), timeout: config.Timeout, secrets: []string{transport.token, transport.password, address.RawQuery}}
	address.RawQuery = ""
	c.address = address.String()
	if c.timeout == 0 {
		c.timeout = DefaultTimeout
	}
	return c, nil
}

// authTransport adds the credentials to requests for one origin, so that a redirect does not send them elsewhere.
type authTransport struct{ scheme, host, token, user, password string }

func (t *authTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	switch {
	case request.URL.Host != t.host || request.URL.Scheme != t.scheme:
	case t.token != "":
		request.Header.Set("Authorization", "Bearer "+t.token)
	case t.user != "":
		request.SetBasicAuth(t.user, t.password)
	}
	start := time.Now()
	response, err := api.DefaultRoundTripper.RoundTrip(request)
	slog.Debug("history request", "path", request.URL.Path, "duration", time.Since(start), "error", err)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		return nil, errors.Join(ErrUnauthorized, response.Body.Close())
	}
	return response, nil
}

func (c *client) listSeries(ctx context.Context, selectors []string, start, end time.Time) ([]model.LabelSet, error) {
	requestCtx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	series, warnings, _, err := c.api.Series(requestCtx, selectors, start, end)
	c.addWarnings(warnings)
	return series, c.explainError(ctx, err)
}

// fetchRawSamples returns the stored samples of selector from start to end, with their own timestamps.
func (c *client) fetchRawSamples(ctx context.Context, selector string, start, end time.Time) (model.Matrix, error) {
	requestCtx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	value, warnings, _, err := c.api.Query(requestCtx, fmt.Sprintf("%s[%ds]", selector, int64(end.Sub(start).Seconds())+1), end)
	c.addWarnings(warnings)
	return c.convertToMatrix(value, c.explainError(ctx, err))
}

func (c *client) fetchRange(ctx context.Context, expression string, steps v1.Range) (model.Matrix, error) {
	requestCtx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	value, warnings, _, err := c.api.QueryRange(requestCtx, expression, steps)
	c.addWarnings(warnings)
	return c.convertToMatrix(value, c.explainError(ctx, err))
}

func (c *client) convertToMatrix(value model.Value, queryErr error) (model.Matrix, error) {
	matrix, isMatrix := value.(model.Matrix)
	if queryErr == nil && !isMatrix {
		return nil, fmt.Errorf("%s returned no range vector; check that the history URL is that of a Prometheus query API", c.address)
	}
	return matrix, queryErr
}

func (c *client) addWarnings(warnings v1.Warnings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, warning := range warnings {
		line := "The result may be incomplete. Prometheus warns: " + c.redactSecrets(warning)
		if !slices.Contains(c.warnings, line) && !strings.HasPrefix(warning, "PromQL info:") {
			c.warnings = append(c.warnings, line)
		}
	}
}

func (c *client) redactSecrets(message string) string {
	for _, secret := range c.secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "***")
		}
	}
	return text.Truncate(message, maxErrorLength)
}

// sampleLimitPattern matches the limit errors of Prometheus, Thanos, Mimir and VictoriaMetrics, which have no error code.
var sampleLimitPattern = regexp.MustCompile(`(?i)too many samples|exceeded .*limit|exceeded the maximum|cannot select more than`)

// explainError converts the error of a request. ctx is the caller's context, without the request timeout.
func (c *client) explainError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	apiErr, isAPIError := errors.AsType[*v1.Error](err)
	_, isNetworkError := errors.AsType[*url.Error](err)
	message := c.redactSecrets(err.Error())
	if isAPIError {
		message = c.redactSecrets(strings.TrimSpace(apiErr.Msg + " " + apiErr.Detail))
	}
	const reduceAdvice = "name fewer queues or a shorter range"
	switch {
	case errors.Is(err, ErrUnauthorized):
		return fmt.Errorf("the Prometheus server at %s %w; set SPILLWAY_HISTORY_TOKEN, or put a user in the URL and set SPILLWAY_HISTORY_PASSWORD",
			c.address, ErrUnauthorized)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the Prometheus server at %s %w after %s; %s, or raise --history-timeout", c.address, ErrTimeout, c.timeout, reduceAdvice)
	case isAPIError && (apiErr.Type == v1.ErrTimeout || strings.Contains(apiErr.Detail, `"errorType":"timeout"`)):
		return fmt.Errorf("the Prometheus server at %s %w (%s); %s, or raise its --query.timeout", c.address, ErrTimeout, message, reduceAdvice)
	case isAPIError && sampleLimitPattern.MatchString(message):
		return fmt.Errorf("the Prometheus server at %s %w (%s); %s, or raise its --query.max-samples", c.address, ErrSampleLimit, message, reduceAdvice)
	case isNetworkError:
		return fmt.Errorf("the Prometheus server at %s %w (%s); check the history URL and that the server is running", c.address, ErrUnreachable, message)
	}
	return fmt.Errorf("the query to %s failed (%s); check that the history URL is that of a running Prometheus server, not of an exporter", c.address, message)
}

// formatMatcher returns a PromQL matcher for a label that equals one of values, which are quoted as literal text.
func formatMatcher(label string, values []string) string {
	patterns := make([]string, len(values))
	for i, value := range values {
		patterns[i] = regexp.QuoteMeta(strings.ToValidUTF8(value, "\uFFFD"))
	}
	return label + "=~" + strconv.Quote(strings.Join(patterns, "|"))
}
