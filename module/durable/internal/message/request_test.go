package message_test

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
)

func TestARestoredRequestHasItsTLSItsAddressAndItsUser(t *testing.T) {
	w, server, replacer := httptest.NewRecorder(), new(caddyhttp.Server), caddy.NewReplacer()
	r := caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodPost, "https://shop.test/hook", nil), replacer, w, server)
	replacer.Set("http.auth.user.id", "ann")
	restored, err := message.FromStored(t.Context(), message.ToStored(r, nil), w, server)
	require.NoError(t, err)
	assert.Equal(t, "https shop.test 192.0.2.1:1234 ann",
		message.Fill(restored, "{http.request.scheme} {http.request.tls.server_name} {http.request.remote} {http.auth.user.id}"))
}

func TestARestoredRequestHasItsClientsCertificate(t *testing.T) {
	holder := httptest.NewTLSServer(nil)
	defer holder.Close()
	w, server := httptest.NewRecorder(), new(caddyhttp.Server)
	r := httptest.NewRequest(http.MethodPost, "https://shop.test/hook", nil)
	r.TLS.PeerCertificates = []*x509.Certificate{holder.Certificate()}
	r = caddyhttp.PrepareRequest(r, caddy.NewReplacer(), w, server)
	restored, err := message.FromStored(t.Context(), message.ToStored(r, nil), w, server)
	require.NoError(t, err)
	const certificate = "{http.request.tls.client.fingerprint} {http.request.tls.client.subject}"
	assert.Contains(t, message.Fill(r, certificate), "Acme")
	assert.Equal(t, message.Fill(r, certificate), message.Fill(restored, certificate))
}
