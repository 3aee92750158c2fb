package management

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/spillway-mq/spillway/internal/broker/brokererr"
	"github.com/spillway-mq/spillway/internal/debuglog"
)

// A reverse proxy that decodes %2F splits a name into two path segments, and may merge the slashes. The broker
// then returns another object, or none. A response to a path with a slash is therefore used only if it names the
// requested object, or after a probe of the node. The probe is sent at most once for each node.

// ProxyFix is the change to a reverse proxy that preserves %2F.
const ProxyFix = "in nginx, remove the URI part of proxy_pass, as in `proxy_pass http://rabbitmq:15672;`; " +
	"in Apache, set `AllowEncodedSlashes NoDecode` and add `nocanon` to ProxyPass"

// pathEncoding is the escaping with which a slash in a path segment reaches a node.
type pathEncoding int

const (
	encodingUnknown pathEncoding = iota
	encodingSingle
	// encodingDouble passes a proxy that decodes the path and forwards it without encoding it again.
	encodingDouble
	encodingImpossible
)

func (e pathEncoding) escapeSegment(segment string) string {
	if e == encodingDouble {
		segment = url.PathEscape(segment)
	}
	return url.PathEscape(segment)
}

// pathEncodings has the pathEncoding of each node. It is safe for concurrent use.
type pathEncodings struct {
	byNode sync.Map
	// probeMu makes concurrent requests share one probe.
	probeMu sync.Mutex
}

func (p *pathEncodings) lookupEncoding(node *url.URL) pathEncoding {
	stored, _ := p.byNode.Load(node)
	encoding, _ := stored.(pathEncoding)
	return encoding
}

func containsSlash(segment string) bool { return strings.Contains(segment, "/") }

// sendWithPathCheck sends r to node with an encoding that preserves its path, or returns an ErrProxy.
func (c *Client) sendWithPathCheck(ctx context.Context, node *url.URL, r request) ([]byte, error) {
	r.encoding = c.pathEncodings.lookupEncoding(node)
	if !slices.ContainsFunc(r.path, containsSlash) {
		return c.sendAuthenticated(ctx, node, r)
	}
	var reply []byte
	var replyErr error
	isSent := r.encoding == encodingUnknown && r.method == http.MethodGet
	if isSent {
		reply, replyErr = c.sendAuthenticated(ctx, node, r)
		if replyErr == nil && isRequestedObject(reply, r.path) {
			c.pathEncodings.byNode.Store(node, encodingSingle)
			return reply, nil
		}
		isConnectionError := errors.Is(replyErr, brokererr.ErrUnreachable) || errors.Is(replyErr, brokererr.ErrLogin)
		if isConnectionError || replyErr == nil && isRequestedList(reply, r.path) {
			return reply, replyErr
		}
	}
	var err error
	r.encoding, err = c.detectPathEncoding(ctx, node)
	switch {
	case err != nil:
		return nil, err
	case isSent && r.encoding == encodingSingle:
		return reply, replyErr
	}
	return c.sendAuthenticated(ctx, node, r)
}

// isRequestedObject reports whether path is /KIND/VHOST/NAME, and reply is the object with that vhost and name.
func isRequestedObject(reply []byte, path []string) bool {
	var object struct{ Vhost, Name string }
	return len(path) == 3 && decodeResponse(reply, &object) == nil && object.Vhost == path[1] && object.Name == path[2]
}

// isRequestedList reports whether path is /KIND/VHOST, and reply is a non-empty list of objects in that vhost.
// This does not show that the path arrived unchanged: the list of all vhosts may have the same content.
func isRequestedList(reply []byte, path []string) bool {
	type object struct{ Vhost string }
	var objects []object
	return len(path) == 2 && decodeResponse(reply, &objects) == nil && len(objects) > 0 &&
		!slices.ContainsFunc(objects, func(o object) bool { return o.Vhost != path[1] })
}

// CheckPathEncoding returns an ErrProxy if a name that contains a slash cannot reach the management API.
func (c *Client) CheckPathEncoding(ctx context.Context) error {
	_, err := c.detectPathEncoding(ctx, c.currentAPIURL())
	return err
}

// detectPathEncoding probes node unless its encoding is known. It returns an ErrProxy for encodingImpossible.
func (c *Client) detectPathEncoding(ctx context.Context, node *url.URL) (pathEncoding, error) {
	c.pathEncodings.probeMu.Lock()
	defer c.pathEncodings.probeMu.Unlock()
	encoding := c.pathEncodings.lookupEncoding(node)
	if encoding == encodingUnknown {
		var err error
		encoding, err = c.probePathEncoding(ctx, node)
		if err != nil {
			return encodingUnknown, err
		}
		c.pathEncodings.byNode.Store(node, encoding)
	}
	if encoding == encodingImpossible {
		return encoding, brokererr.Newf(brokererr.ErrProxy,
			"a proxy at %s decodes %%2F, so a vhost or queue whose name contains a slash cannot be addressed; %s; or set --api to the broker itself",
			node.Host, ProxyFix)
	}
	return encoding, nil
}

func (c *Client) probePathEncoding(ctx context.Context, node *url.URL) (pathEncoding, error) {
	decodesSlash, err := c.reachesWhoami(ctx, node, "whoami/")
	if !decodesSlash {
		return encodingSingle, err
	}
	forwardsDecodedPath, err := c.reachesWhoami(ctx, node, "%77hoami")
	if forwardsDecodedPath {
		return encodingDouble, nil
	}
	return encodingImpossible, err
}

// reachesWhoami reports whether the escaped segment is routed to /api/whoami. It returns an error if the response does not show that.
func (c *Client) reachesWhoami(ctx context.Context, node *url.URL, segment string) (bool, error) {
	reply, err := c.sendAuthenticated(ctx, node, request{method: http.MethodGet, path: []string{segment}})
	if ctx.Err() != nil || errors.Is(err, brokererr.ErrUnreachable) || errors.Is(err, brokererr.ErrLogin) || errors.Is(err, brokererr.ErrNoManagementTag) {
		return false, err
	}
	debuglog.IgnoreError("probe the path encoding", err)
	return err == nil && json.Valid(reply), nil
}
