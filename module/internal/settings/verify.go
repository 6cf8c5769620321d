package settings

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/option"
	"github.com/caddy-retry/caddy-retry/internal/webhook"
	"github.com/caddy-retry/caddy-retry/module/config"
)

// Verify is the JSON form of a queue's verify.
type Verify struct {
	// github, paddle, shopify, slack, standard or stripe; or hmac for another that signs only the body.
	Sender string `json:"sender" option:"argument"`
	// Any of these may match. They may be {env.*} or {file.*} placeholders.
	Secret config.List `json:"secret" option:"argument"`
	// How far the time in a signature may be from now. Default: 5m.
	Tolerance config.Duration `json:"tolerance,omitempty"`

	// For hmac, the request header with the signature.
	Header string `json:"header,omitempty"`
	// For hmac, what stands before the signature in that header. Default: none.
	Prefix string `json:"prefix,omitempty"`
	// For hmac: sha1, sha256 or sha512. Default: sha256.
	Hash string `json:"hash,omitempty"`
	// For hmac: hex or base64. Default: hex.
	Encoding string `json:"encoding,omitempty"`
}

// VerifyValues is a checked [Verify]. Its secrets still have their placeholders.
type VerifyValues struct {
	Sender    *webhook.Sender
	Secrets   []string
	Tolerance time.Duration
}

// compile is nil if the option is absent.
func (v Verify) compile(check *option.Checker) *VerifyValues {
	if option.IsAbsent(v) {
		return nil
	}
	values := &VerifyValues{
		Sender: webhook.Named(strings.ToLower(v.Sender)), Secrets: v.Secret,
		Tolerance: cmp.Or(check.Duration("verify: tolerance", string(v.Tolerance), option.AboveZero), 5*time.Minute),
	}
	switch {
	case strings.EqualFold(v.Sender, "hmac"):
		values.Sender = v.hmacSender(check)
	case values.Sender == nil: // The word is not quoted, since it is a secret if the sender has been left out.
		check.Note("verify", errors.New("the sender is not known; want "+strings.Join(webhook.SenderNames(), ", ")+" or hmac"))
		return nil
	case v.Header+v.Prefix+v.Hash+v.Encoding != "":
		check.Note("verify", errors.New("header, prefix, hash and encoding go only with the sender hmac"))
	}
	if len(v.Secret) == 0 {
		check.Note("verify", errors.New("want one or more secrets"))
	}
	if v.Tolerance != "" && !values.Sender.SignsTime() {
		check.Note("verify: tolerance", errors.New("the signatures of "+values.Sender.Name+" have no time in them; remove this"))
	}
	return values
}

func (v Verify) hmacSender(check *option.Checker) *webhook.Sender {
	checkHeaderName(check, "verify: header", v.Header, "X-Signature")
	h, known := map[string]func() hash.Hash{"sha1": sha1.New, "sha256": sha256.New, "sha512": sha512.New}[strings.ToLower(cmp.Or(v.Hash, "sha256"))]
	if !known {
		check.Refuse("verify: hash", v.Hash, "sha1, sha256 or sha512")
	}
	encoding, known := map[string]webhook.Encoding{"hex": webhook.Hex, "base64": webhook.Base64}[strings.ToLower(cmp.Or(v.Encoding, "hex"))]
	if !known {
		check.Refuse("verify: encoding", v.Encoding, "hex or base64")
	}
	return webhook.HMAC(v.Header, option.UnlessOff(v.Prefix), h, encoding)
}

// Acknowledge is the JSON form of a queue's acknowledge.
type Acknowledge struct {
	// The status for a request that has been stored. Default: 202, or what the sender in verify needs.
	Status config.Number `json:"status" option:"argument"`
	// Default: JSON with the delivery's id and state.
	Body string `json:"body,omitempty" option:"optional"`
}

// AcknowledgeValues is a checked [Acknowledge].
type AcknowledgeValues struct {
	Status int
	Body   string // empty for the usual one
}

func (a Acknowledge) compile(check *option.Checker, verify *VerifyValues) AcknowledgeValues {
	if option.IsAbsent(a) {
		if verify != nil && verify.Sender.Status != 0 {
			return AcknowledgeValues{Status: verify.Sender.Status}
		}
		return AcknowledgeValues{Status: http.StatusAccepted}
	}
	status, _ := strconv.Atoi(string(a.Status))
	v := AcknowledgeValues{status, a.Body}
	if status/100 != 2 {
		check.Refuse("acknowledge", string(a.Status), "a status from 200 to 299")
	} else if !v.HasBody() && a.Body != "" {
		check.Note("acknowledge", errors.New("an answer with this status can have no body"))
	}
	return v
}

// HasBody is false for a status that forbids one.
func (v AcknowledgeValues) HasBody() bool {
	return v.Status != http.StatusNoContent && v.Status != http.StatusResetContent
}
