package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"

	"github.com/spillway-mq/spillway/internal/testutil/brokertest"
)

// startAPIProxy returns a user whose management requests pass through a loopback proxy. Either hook may be nil.
func (u *testClient) startAPIProxy(onRequest func(*http.Request), editResponse func(request *http.Request, body any) any) *testClient {
	u.T.Helper()
	target, err := url.Parse(u.API())
	brokertest.RequireNoError(u.T, err)
	proxy := &httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		request.SetURL(target)
		request.Out.Header.Del("Accept-Encoding")
		if onRequest != nil {
			onRequest(request.Out)
		}
	}}
	proxy.ModifyResponse = func(response *http.Response) error {
		if editResponse == nil || response.StatusCode != http.StatusOK {
			return nil
		}
		body, length, err := editJSON(response.Body, func(body any) any { return editResponse(response.Request, body) })
		response.Body, response.ContentLength = body, length
		response.Header.Set("Content-Length", strconv.FormatInt(length, 10))
		return err
	}
	server := httptest.NewServer(proxy)
	u.T.Cleanup(server.Close)
	return u.withEnv("SPILLWAY_API=" + server.URL)
}

// editJSON closes body, and returns the edited document and its length in bytes.
func editJSON(body io.ReadCloser, edit func(any) any) (io.ReadCloser, int64, error) {
	defer body.Close()
	var document any
	if err := json.NewDecoder(body).Decode(&document); err != nil {
		return http.NoBody, 0, err
	}
	edited, err := json.Marshal(edit(document))
	return io.NopCloser(bytes.NewReader(edited)), int64(len(edited)), err
}
