package management

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// translateErrorResponse converts a response with a status of 300 or above to an error for the user.
func (c *Client) translateErrorResponse(base *url.URL, resp *http.Response, reply []byte, r request) error {
	var body struct{ Error, Reason string }
	// The error page of a proxy is not JSON, and leaves body empty.
	debuglog.IgnoreError("decode the error response", json.Unmarshal(reply, &body))
	switch code := resp.StatusCode; {
	case code == http.StatusUnauthorized:
		return c.translateUnauthorized(base, r, body.Reason)
	case code == http.StatusForbidden:
		return c.newPermissionError(r, body.Reason)
	case code == http.StatusNotFound && body.Error != "":
		return brokererr.Newf(brokererr.ErrNotFound, "%s was not found", strings.Join(r.path, "/"))
	case code == http.StatusNotFound && slices.ContainsFunc(r.path, containsSlash):
		return brokererr.Newf(brokererr.ErrProxy, "%s has no /api/%s; check --api and its path prefix, and that no proxy rejects %%2F: %s", base, r.path[0], ProxyFix)
	case code == http.StatusNotFound, code == http.StatusMethodNotAllowed, code == http.StatusNotAcceptable:
		return brokererr.Newf(brokererr.ErrNotFound, "%s has no /api/%s; check --api and its path prefix, and that the plugin is enabled", base, r.path[0])
	case code < http.StatusBadRequest:
		return fmt.Errorf("the management API at %s returned a redirect (%s); set --api to the target of the redirect", base.Host, resp.Status)
	case code == http.StatusInternalServerError:
		return brokererr.Newf(brokererr.ErrInternal,
			"the management API at %s returned %s for /api/%s; check the broker's log and retry", base.Host, resp.Status, r.path[0])
	case code > http.StatusNotImplemented:
		return brokererr.Newf(brokererr.ErrUnreachable,
			"the management API at %s returned %s; the broker or its proxy is overloaded, so retry or use another node", base.Host, resp.Status)
	}
	limitErr := brokererr.TranslateLimit(errors.New(body.Reason), c.Vhost, c.User())
	if errors.Is(limitErr, brokererr.ErrLimit) {
		return limitErr
	}
	return fmt.Errorf("the management API at %s returned %s for /api/%s: %s", base.Host, resp.Status, r.path[0], strings.TrimSpace(body.Reason))
}

// translateUnauthorized converts status 401. RabbitMQ uses it for both authentication and authorization
// failures, which differ only in reason.
func (c *Client) translateUnauthorized(base *url.URL, r request, reason string) error {
	user := c.ManagementLogin().User
	lowercaseReason := strings.ToLower(reason)
	switch {
	case strings.Contains(lowercaseReason, "not management user"):
		return brokererr.Newf(brokererr.ErrNoManagementTag,
			"user %q has no management tag; add one with: rabbitmqctl set_user_tags %s monitoring", user, user)
	case strings.Contains(lowercaseReason, "virtual host"):
		return c.NewVhostAccessError(user)
	case strings.Contains(lowercaseReason, "only log in via localhost"):
		return brokererr.Newf(brokererr.ErrLogin, "user %q can log in only from the broker's localhost; set another user in --url", user)
	case strings.Contains(lowercaseReason, " user"), strings.Contains(lowercaseReason, "access"):
		return c.newPermissionError(r, reason)
	case r.token != "":
		return brokererr.Newf(brokererr.ErrLogin, "the management API at %s refused the token; check token_command and the token's scopes", base.Host)
	}
	return brokererr.Newf(brokererr.ErrLogin,
		"the management API at %s refused the password of user %q; check the user and password in the URL or the context", base.Host, user)
}

func (c *Client) newPermissionError(r request, reason string) error {
	return brokererr.Newf(brokererr.ErrForbidden, "user %q has no permission to %s /api/%s (%s); run `spillway doctor` to see the missing permission",
		c.ManagementLogin().User, r.method, r.path[0], reason)
}

// NewVhostAccessError returns the ErrForbidden for a user who has no permission on the client's vhost.
func (c *Client) NewVhostAccessError(user string) error {
	return brokererr.Newf(brokererr.ErrForbidden,
		"user %q has no permission on vhost %q; check the vhost name, or run `spillway doctor` to see the missing permission", user, c.Vhost)
}
