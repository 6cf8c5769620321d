// Package message turns live requests and responses into stored ones, and back.
package message

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/replay"
)

const (
	userID    = "http.auth.user.id"
	requestID = "http.request.uuid"
)

// Original is the method and URL as the client sent them, before any rewrite.
func Original(r *http.Request) (method string, target *url.URL) {
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	return original.Method, original.URL
}

// ToStored returns all of a request that a later attempt needs.
func ToStored(r *http.Request, body replay.Content) *queue.Request {
	ctx := r.Context()
	_, original := Original(r)
	q := &queue.Request{
		Method: r.Method, Host: r.Host, Proto: r.Proto, URI: r.URL.RequestURI(), OriginalURI: original.RequestURI(),
		Header: r.Header.Clone(), Trailer: r.Trailer.Clone(), Content: body, RemoteAddr: r.RemoteAddr,
	}
	// That connection is over. Left in, it could name the headers that a delivery adds, for the proxy to drop.
	for name := range strings.SplitSeq(strings.Join(r.Header.Values("Connection"), ",")+",Connection,Upgrade", ",") {
		q.Header.Del(strings.TrimSpace(name))
	}
	if local, ok := ctx.Value(http.LocalAddrContextKey).(net.Addr); ok {
		q.LocalAddr = local.String()
	}
	if r.TLS != nil {
		q.TLS = &queue.TLS{ServerName: r.TLS.ServerName, Protocol: r.TLS.NegotiatedProtocol, Version: r.TLS.Version, CipherSuite: r.TLS.CipherSuite}
		if len(r.TLS.PeerCertificates) > 0 { // Caddy's placeholders show nothing of the rest of the chain.
			q.TLS.Certificate = r.TLS.PeerCertificates[0].Raw
		}
	}
	storeVars(ctx, q)
	q.User, q.UUID = Fill(r, "{"+userID+"}"), Fill(r, "{"+requestID+"}")
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	q.Traceparent = carrier["traceparent"]
	return q
}

// FromStored makes a stored request one that server might just have received.
func FromStored(ctx context.Context, q *queue.Request, w http.ResponseWriter, server *caddyhttp.Server) (*http.Request, error) {
	original, err1 := url.ParseRequestURI(q.OriginalURI)
	target, err2 := url.ParseRequestURI(q.URI)
	if err1 != nil || err2 != nil {
		return nil, errors.New("the stored path is not one that can be sent")
	}
	r := &http.Request{
		Method: q.Method, Host: q.Host, Proto: q.Proto, URL: original, RequestURI: q.OriginalURI,
		Header: q.Header.Clone(), Trailer: q.Trailer.Clone(), RemoteAddr: q.RemoteAddr,
	}
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(q.Proto)
	setBody(r, q.Content)
	if t := q.TLS; t != nil {
		r.TLS = &tls.ConnectionState{
			HandshakeComplete: true, ServerName: t.ServerName, NegotiatedProtocol: t.Protocol, Version: t.Version, CipherSuite: t.CipherSuite,
		}
		if certificate, err := x509.ParseCertificate(t.Certificate); err == nil {
			r.TLS.PeerCertificates = []*x509.Certificate{certificate}
		}
	}
	var local net.Addr = &net.UnixAddr{Net: "unix", Name: q.LocalAddr}
	if address, err := netip.ParseAddrPort(q.LocalAddr); err == nil {
		local = net.TCPAddrFromAddrPort(address)
	}
	replacer := caddy.NewReplacer()
	r = caddyhttp.PrepareRequest(r.WithContext(context.WithValue(ctx, http.LocalAddrContextKey, local)), replacer, w, server)
	r.URL, r.RequestURI = target, q.URI
	restoreVars(r.Context(), q)
	for placeholder, value := range map[string]string{userID: q.User, requestID: q.UUID} {
		if value != "" {
			replacer.Set(placeholder, value)
		}
	}
	return r, nil
}

// storeVars keeps the variables that are plain data. The rest are handlers' own state, which ends with the request.
func storeVars(ctx context.Context, q *queue.Request) {
	q.Vars, q.JSONVars = map[string]string{}, map[string][]byte{}
	for name, value := range ctx.Value(caddyhttp.VarsCtxKey).(map[string]any) {
		switch value.(type) {
		case string, int, int32, int64, uint, uint32, uint64: // only a plugin sets an integer, which JSON could round
			q.Vars[name] = caddy.ToString(value)
		case bool, float64, []any, map[string]any: // what a configuration can set beside text
			if encoded, err := json.Marshal(value); err == nil && name != caddyhttp.TrustedProxyVarKey {
				q.JSONVars[name] = encoded
			}
		}
	}
	q.TrustedProxy, _ = caddyhttp.GetVar(ctx, caddyhttp.TrustedProxyVarKey).(bool)
}

func restoreVars(ctx context.Context, q *queue.Request) {
	for name, text := range q.Vars {
		caddyhttp.SetVar(ctx, name, text)
	}
	for name, encoded := range q.JSONVars {
		var value any
		if json.Unmarshal(encoded, &value) == nil {
			caddyhttp.SetVar(ctx, name, value)
		}
	}
	caddyhttp.SetVar(ctx, caddyhttp.TrustedProxyVarKey, q.TrustedProxy)
}
