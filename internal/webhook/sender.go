// Package webhook checks and makes the signatures of webhooks, and sends requests to addresses that customers have chosen.
package webhook

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Sender is how one kind of sender signs its requests, and names its events.
type Sender struct {
	Name string
	// Status, unless 0, is the one that it needs in place of a 202.
	Status int

	headers []headerNames // The first set whose signature a request has is the one that counts.
	layout  layout
	// preamble is signed before the body. <id> and <t> in it stand for the message's id and time.
	preamble string
	hash     func() hash.Hash
	encoding Encoding
	key      func(secret string) ([]byte, error) // nil if the secret is the key

	eventPath string // of the event's id in the body, if that is not in the id header
	// hookHeader tells apart the requests that several subscriptions get for one event.
	hookHeader string
	// handshakeType is the body's type in a request that must be answered by the application itself.
	handshakeType string
}

type headerNames struct{ signature, time, id string }

// layout is the form of a signature header: one item, or several between separators, each known by its prefix.
type layout struct{ separator, timePrefix, signaturePrefix string }

// Encoding is how a signature is written.
type Encoding struct {
	encode func([]byte) string
	decode func(string) ([]byte, error)
}

// The encodings.
var (
	Hex    = Encoding{hex.EncodeToString, hex.DecodeString}
	Base64 = Encoding{base64.StdEncoding.EncodeToString, base64.StdEncoding.DecodeString}
)

var senders = map[string]Sender{
	"github": {
		headers: []headerNames{{signature: "X-Hub-Signature-256", id: "X-Github-Delivery"}},
		layout:  layout{signaturePrefix: "sha256="}, encoding: Hex, hookHeader: "X-Github-Hook-Id",
	},
	"paddle": {
		headers: []headerNames{{signature: "Paddle-Signature"}},
		layout:  layout{";", "ts=", "h1="}, preamble: "<t>:", encoding: Hex, eventPath: "notification_id", Status: http.StatusOK,
	},
	"shopify": {
		headers:  []headerNames{{signature: "X-Shopify-Hmac-Sha256", id: "X-Shopify-Webhook-Id"}},
		encoding: Base64,
	},
	"slack": {
		headers: []headerNames{{signature: "X-Slack-Signature", time: "X-Slack-Request-Timestamp"}},
		layout:  layout{signaturePrefix: "v0="}, preamble: "v0:<t>:", encoding: Hex, eventPath: "event_id", handshakeType: "url_verification",
	},
	"standard": {
		headers: []headerNames{{"Webhook-Signature", "Webhook-Timestamp", "Webhook-Id"}, {"Svix-Signature", "Svix-Timestamp", "Svix-Id"}},
		layout:  layout{separator: " ", signaturePrefix: "v1,"}, preamble: "<id>.<t>.", encoding: Base64, key: StandardKey,
	},
	"stripe": {
		headers: []headerNames{{signature: "Stripe-Signature"}},
		layout:  layout{",", "t=", "v1="}, preamble: "<t>.", encoding: Hex, eventPath: "id",
	},
}

// SenderNames lists those that [Named] knows.
func SenderNames() []string { return slices.Sorted(maps.Keys(senders)) }

// Named returns a well-known sender, or nil.
func Named(name string) *Sender {
	s, known := senders[name]
	if !known {
		return nil
	}
	s.Name, s.hash = name, sha256.New
	return &s
}

// HMAC returns a sender that puts an HMAC of the body in one header, after a prefix.
func HMAC(header, prefix string, h func() hash.Hash, e Encoding) *Sender {
	return &Sender{Name: "hmac", headers: []headerNames{{signature: header}}, layout: layout{signaturePrefix: prefix}, hash: h, encoding: e}
}

// SignsTime reports whether its signatures expire.
func (s *Sender) SignsTime() bool { return strings.Contains(s.preamble, "<t>") }

// IsHandshake reports a request by which the sender tests an address, and to which only the application has the answer.
// jsonValue looks a path up in the body.
func (s *Sender) IsHandshake(jsonValue func(path string) string) bool {
	return s.handshakeType != "" && jsonValue("type") == s.handshakeType
}

// Event returns the id of a request's event, if it has one, and what tells its subscription from others with that event.
func (s *Sender) Event(header http.Header, jsonValue func(path string) string) (id, hook string) {
	if s.eventPath != "" {
		return jsonValue(s.eventPath), ""
	}
	return header.Get(s.namesIn(header).id), header.Get(s.hookHeader)
}

// SignatureHeaders lists those in which it may send a signature.
func (s *Sender) SignatureHeaders() (all []string) {
	for _, names := range s.headers {
		all = append(all, http.CanonicalHeaderKey(names.signature))
	}
	return all
}

func (s *Sender) namesIn(header http.Header) headerNames {
	for _, names := range s.headers {
		if header.Get(names.signature) != "" {
			return names
		}
	}
	return s.headers[0]
}

// StandardKey reads a secret of Standard Webhooks. Its error does not quote the secret.
func StandardKey(secret string) ([]byte, error) {
	encoded, hasPrefix := strings.CutPrefix(secret, "whsec_")
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil || len(key) == 0 {
		return nil, errors.New("want whsec_ and then a key in base64")
	}
	return key, nil
}
