package management

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/broker/endpoint"
)

// startFixedResponseAPI serves status and body for every request, and counts the requests.
func startFixedResponseAPI(t *testing.T, status int, body string) (*Client, *atomic.Int32) {
	t.Helper()
	var requestCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	address, err := endpoint.ParseAddress(nil, []string{strings.Replace(server.URL, "://", "://user:secret-password@", 1)})
	if err != nil {
		t.Fatal(err)
	}
	return NewClient(address), &requestCount
}

func TestErrorResponseDeterminesErrorKindAndAttemptCount(t *testing.T) {
	for _, test := range []struct {
		status               int
		body                 string
		expectedKind         error
		expectedRequestCount int32
	}{
		{http.StatusUnauthorized, `{"reason":"Login failed"}`, brokererr.ErrLogin, 1},
		{http.StatusUnauthorized, `{"reason":"User can only log in via localhost"}`, brokererr.ErrLogin, 1},
		{http.StatusUnauthorized, `{"reason":"Not management user"}`, brokererr.ErrForbidden, 1},
		{http.StatusUnauthorized, `{"reason":"Not monitor user"}`, brokererr.ErrForbidden, 1},
		{http.StatusForbidden, ``, brokererr.ErrForbidden, 1},
		{http.StatusNotFound, `{"error":"Object Not Found"}`, brokererr.ErrNotFound, 1},
		{http.StatusBadGateway, `<html>`, brokererr.ErrUnreachable, 1},
		{http.StatusInternalServerError, ``, brokererr.ErrInternal, maxReadAttempts},
	} {
		client, requestCount := startFixedResponseAPI(t, test.status, test.body)
		_, err := client.FetchOverview(t.Context())
		if !errors.Is(err, test.expectedKind) || requestCount.Load() != test.expectedRequestCount {
			t.Errorf("%+v: got error %v after %d requests", test, err, requestCount.Load())
		}
	}
}

func TestDebugLogHasRequestFieldsButNoPasswordOrBody(t *testing.T) {
	client, _ := startFixedResponseAPI(t, http.StatusOK, `{"cluster_name":"secret-body"}`)
	var output bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug})))
	if _, err := client.FetchOverview(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, field := range []string{"method=GET", "path=/api/overview", "status=200", "duration="} {
		if !strings.Contains(output.String(), field) {
			t.Errorf("expected %s in %s", field, &output)
		}
	}
	if strings.Contains(output.String(), "secret") {
		t.Errorf("the log contains a password or a body: %s", &output)
	}
}
