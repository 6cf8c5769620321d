package webhook

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

func TestOnlyPublicAndAllowedAddressesMayBeDialled(t *testing.T) {
	may := func(text string, allowed ...string) bool {
		return mayDial(netip.MustParseAddr(text), prefixes(allowed...))
	}
	for text := range strings.FieldsSeq(`1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.0.1.1 198.20.0.0 223.255.255.255
		2606:4700::1 2001:200::1 ::ffff:1.1.1.1 64:ff9b::101:101`) {
		assert.True(t, may(text), text)
	}
	for text := range strings.FieldsSeq(`0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.100.100.200 127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254 172.16.0.0
		172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
		:: ::1 ::7f00:1 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b:1::101:101 100::1 2001::1 2001:db8::1 2001:db8::1%eth0 2002:a00:1:: 3fff::1
		fc00::1 fd00:ec2::254 fe80::1%eth0 fec0::1 ff02::1`) {
		assert.False(t, may(text), text)
	}
	assert.True(t, may("10.1.2.3", "10.1.0.0/16"))
	assert.True(t, may("::ffff:10.1.2.3", "10.1.0.0/16"))
	assert.True(t, may("1.1.1.1", "10.1.0.0/16"), "allow takes nothing away")
	assert.True(t, may("fe80::1%eth0", "fe80::/10"))
	assert.False(t, may("10.2.0.0", "10.1.0.0/16"))
}

func TestWhatCountsAsAURL(t *testing.T) {
	for text, want := range map[string]string{
		"HTTPS://Example.com:8443/a%2Fb?c=d e#f": "https://Example.com:8443/a%2Fb?c=d%20e#f",
		" http://[::1]/ ":                        "http://[::1]/",
	} {
		u, err := ParseURL(text)
		require.NoError(t, err)
		assert.Equal(t, want, u.String())
	}
	for _, text := range []string{
		"", "example.com/a", "/a", "ftp://a", "file:///a", "http://", "http://:80/", "http:a", "http://a:0", "http://a:65536", "http://a b/", "http://a/\r\nb",
		"http://a/" + strings.Repeat("x", 9000),
	} {
		_, err := ParseURL(text)
		assert.Equal(t, ErrNoURL, err, text)
	}
}

// resolverFor answers every question with these IPv4 addresses, and uses no socket.
func resolverFor(addresses ...string) *net.Resolver {
	serve := func(conn net.Conn) {
		defer conn.Close()
		packet := make([]byte, 1500)
		n, _ := conn.Read(packet)
		var m dnsmessage.Message
		if n < 2 || m.Unpack(packet[2:n]) != nil {
			return
		}
		m.Response, m.Authoritative, m.Additionals = true, true, nil
		for _, address := range addresses {
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
				})
			}
		}
		answer, _ := m.Pack()
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go serve(theirs)
		return ours, nil
	}}
}

func post(t *testing.T, c *Client, address string) (status int, err error) {
	t.Helper()
	to, err := ParseURL(address)
	require.NoError(t, err)
	defer c.Close()
	response, err := c.Post(t.Context(), to, http.Header{}, io.NopCloser(strings.NewReader("body")), 4)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func TestTheAddressThatIsDialledIsJudgedAndNotTheName(t *testing.T) {
	var hits atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hits.Add(1) }))
	defer server.Close()
	byName := strings.Replace(server.URL, "127.0.0.1", "user:token@customer.test.", 1) + "/token"
	send := func(allowed []netip.Prefix, addresses ...string) error {
		c := NewClient(allowed, 1, time.Minute)
		c.dialer.Resolver = resolverFor(addresses...)
		_, err := post(t, c, byName)
		return err
	}

	err := send(nil, "127.0.0.1")
	assert.ErrorIs(t, err, ErrForbidden)
	assert.EqualError(t, err, "the address of customer.test. is neither public nor in allow")
	assert.Zero(t, hits.Load())
	assert.NoError(t, send(prefixes("127.0.0.1/32"), "127.0.0.2", "127.0.0.1"))
	assert.EqualValues(t, 1, hits.Load())

	server.Close()
	err = send(prefixes("127.0.0.1/32"), "127.0.0.2", "127.0.0.1")
	assert.Error(t, err)
	assert.NotErrorIs(t, err, ErrForbidden, "its permitted address may come back")
}

func TestAnAnswerIsTakenAsItIsUnlessItIsNoFinalOne(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if user, password, _ := r.BasicAuth(); user+password != "annp@ss" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 "+r.URL.Path[1:]+" Text\r\nLocation: /200\r\nConnection: Upgrade, close\r\nUpgrade: x\r\n\r\n")
	}))
	defer server.Close()
	for sent, want := range map[string]int{"200": 200, "307": 307, "101": 0, "099": 0} {
		status, _ := post(t, NewClient(prefixes("127.0.0.1/32"), 1, time.Minute), strings.Replace(server.URL, "//", "//ann:p%40ss@", 1)+"/"+sent)
		assert.Equal(t, want, status, sent)
	}
}
