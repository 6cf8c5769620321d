package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// ErrForbidden means that a host has no address which may be dialled. Nothing was sent.
var ErrForbidden = errors.New("is neither public nor in allow")

// ErrNoURL does not quote the text, which may hold a customer's token.
var ErrNoURL = errors.New("want a URL that starts with http:// or https://")

// ParseURL reads an address to which requests can be sent.
func ParseURL(text string) (*url.URL, error) {
	const longest = 8 << 10
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || len(text) > longest || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, ErrNoURL
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, ErrNoURL
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20") // net/url escapes a space in the path, but not here.
	return u, nil
}

// Client POSTs to customers' URLs, over connections of its own. It follows no redirect and uses no proxy.
type Client struct {
	transport *http.Transport
	dialer    net.Dialer
	allowed   []netip.Prefix
}

// NewClient returns one for so many requests at once, none of which takes longer than timeout.
func NewClient(allowed []netip.Prefix, concurrency int, timeout time.Duration) *Client {
	// A dial and a handshake go on when their request has ended, so they need limits of their own.
	c := &Client{allowed: allowed, dialer: net.Dialer{Timeout: timeout}}
	c.transport = &http.Transport{
		DialContext: c.dial, TLSHandshakeTimeout: timeout, ForceAttemptHTTP2: true, DisableCompression: true,
		MaxIdleConns: 2 * concurrency, MaxIdleConnsPerHost: concurrency, IdleConnTimeout: 30 * time.Second,
		MaxResponseHeaderBytes: 64 << 10, HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
	return c
}

// Post sends a body of this length, or -1. A user and password in the URL become basic authentication.
func (c *Client) Post(ctx context.Context, to *url.URL, header http.Header, body io.ReadCloser, length int64) (*http.Response, error) {
	if length == 0 {
		body = http.NoBody
	}
	request := (&http.Request{Method: http.MethodPost, URL: to, Header: header, Body: body, ContentLength: length}).WithContext(ctx)
	if to.User != nil {
		password, _ := to.User.Password()
		request.SetBasicAuth(to.User.Username(), password)
	}
	response, err := c.transport.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusOK { // After a 101, the body would be a connection that no context ends.
		_ = response.Body.Close()
		return nil, fmt.Errorf("the status %d is no final one", response.StatusCode)
	}
	return response, err
}

// Close ends the connections that are idle.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// dial judges each address just before it connects, so no later answer of a name server can lead elsewhere.
func (c *Client) dial(ctx context.Context, network, hostPort string) (net.Conn, error) {
	var permitted, forbidden atomic.Bool
	errPassedOver := errors.New("no address that may be dialled has taken the connection")
	dialer := c.dialer
	dialer.Control = func(_, address string, _ syscall.RawConn) error {
		if to, err := netip.ParseAddrPort(address); err != nil || !mayDial(to.Addr(), c.allowed) {
			forbidden.Store(true)
			return errPassedOver
		}
		permitted.Store(true)
		return nil
	}
	conn, err := dialer.DialContext(ctx, network, hostPort)
	if err != nil && forbidden.Load() && !permitted.Load() {
		host, _, _ := net.SplitHostPort(hostPort)
		return nil, fmt.Errorf("the address of %s %w", host, ErrForbidden)
	}
	return conn, err
}
