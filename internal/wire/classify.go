// Package wire tells from the events and the error of a round trip what went wrong, and how far the request got.
// It also keeps net/http from sending a request twice.
package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"

	"golang.org/x/net/http2"

	"github.com/caddy-retry/caddy-retry/policy"
)

// Delivery is how far a request is known to have got.
type Delivery int

// The degrees of delivery. The zero value is the one that needs no proof.
const (
	MaybeProcessed Delivery = iota
	TurnedAway              // the upstream declined it unprocessed, which says that it is busy
	Unreached               // it was no load on the upstream
)

// Classify sorts an error. The kinds refused, dns and tls always come with proof that nothing was
// processed, since policies rely on that. What an error's type says is no such proof once the request has a connection.
func Classify(err error, stage Stage) (policy.Kind, Delivery) {
	if kind, d, ok := refusedStream(err); ok {
		return kind, d
	}
	reach := MaybeProcessed
	op, isOp := errors.AsType[*net.OpError](err)
	unresolved := stage != Connected && is[*net.DNSError](err)
	dialing := stage != Connected && isOp && (op.Op == "dial" || op.Op == "proxyconnect")
	if unresolved || dialing || stage == Connecting {
		reach = Unreached
	}
	switch {
	case isCertificate(err):
		return policy.KindCertificate, reach
	case unresolved:
		return policy.KindDNS, reach
	case dialing:
		return policy.KindRefused, reach
	case errors.Is(err, context.Canceled): // if it is the request's own, nobody asks for its kind
		return policy.KindReset, reach
	case stage == Connecting:
		return policy.KindTLS, reach
	case isTimeout(err):
		return policy.KindTimeout, reach
	case isReset(err), is[tls.RecordHeaderError](err):
		return policy.KindReset, reach
	}
	return policy.KindOther, reach
}

// refusedStream finds proof from HTTP/2 or HTTP/3 that a request was not processed. Most of these
// errors have no type. Their text is matched from its start, where an upstream cannot put words.
func refusedStream(err error) (kind policy.Kind, d Delivery, ok bool) {
	if stream, isStream := errors.AsType[http2.StreamError](err); isStream {
		return policy.KindRefused, TurnedAway, stream.Code == http2.ErrCodeRefusedStream
	}
	for ; err != nil; err = errors.Unwrap(err) {
		text, withBody := strings.CutPrefix(err.Error(), "http2: Transport: cannot retry err [")
		switch {
		case withBody && strings.HasPrefix(text, "stream error: ") && strings.Contains(text, "; REFUSED_STREAM"),
			strings.HasPrefix(text, "http3: Transport: cannot retry err [H3_REQUEST_REJECTED"):
			return policy.KindRefused, TurnedAway, true
		case strings.HasPrefix(text, "http2: Transport received Server's graceful shutdown GOAWAY"),
			strings.HasPrefix(text, "http2: Transport received GOAWAY from server ErrCode:"),
			strings.HasPrefix(text, "http2: client conn not usable"),
			strings.HasPrefix(text, "http2: client conn could not be established"):
			return policy.KindReset, Unreached, true
		}
	}
	return "", MaybeProcessed, false
}

func isCertificate(err error) bool {
	if is[*tls.CertificateVerificationError](err) || is[x509.UnknownAuthorityError](err) ||
		is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err) {
		return true
	}
	// The upstream rejected ours. The type of a TLS alert is private.
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error" && strings.Contains(op.Error(), "certificate")
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func isReset(err error) bool {
	for _, target := range []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, target) {
			return true
		}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "read" || op.Op == "write" || op.Op == "readfrom") {
		return true
	}
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		for _, start := range []string{
			"http: server closed idle connection", "http2: server sent GOAWAY", "http2: client connection lost",
			"http2: client conn is closed", "http2: client connection force closed", "H3_",
			"http2: Transport: cannot retry err [", "http3: Transport: cannot retry err [",
		} {
			if strings.HasPrefix(cause.Error(), start) {
				return true
			}
		}
	}
	return is[http2.StreamError](err)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
