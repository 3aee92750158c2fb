package management

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// verifyTokenTimeout keeps a slow management API from delaying the refresh of AMQP connections.
const verifyTokenTimeout = 3 * time.Second

// sendAuthenticated sends r with the current token, if there is one, and once more with a new token if that is refused.
func (c *Client) sendAuthenticated(ctx context.Context, base *url.URL, r request) ([]byte, error) {
	var reply []byte
	err := c.Tokens.Authenticate(ctx, func(token string) (err error) {
		r.token = token
		reply, err = c.sendToNode(ctx, base, r)
		return err
	})
	if err == nil && c.Tokens != nil {
		c.Tokens.RecordAcceptance(time.Until(c.Now()))
	}
	return reply, err
}

// verifyToken implements oauth.VerifyFunc.
func (c *Client) verifyToken(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTokenTimeout)
	defer cancel()
	_, err := c.sendToNode(ctx, c.currentAPIURL(), request{method: http.MethodGet, path: []string{"whoami"}, token: token})
	return err
}
