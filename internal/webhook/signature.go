package webhook

import (
	"crypto/hmac"
	"hash"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// signed is what the headers of a request say about its signatures.
type signed struct {
	id, time   string // as they were signed
	signatures [][]byte
}

// read passes over the items that it does not understand, since a sender may add other kinds of signature.
func (s *Sender) read(header http.Header) signed {
	names := s.namesIn(header)
	found := signed{id: header.Get(names.id), time: header.Get(names.time)}
	items := []string{header.Get(names.signature)}
	if s.layout.separator != "" {
		items = strings.SplitN(items[0], s.layout.separator, maxItems)
	}
	for _, item := range items {
		item = strings.TrimSpace(item)
		if text, ok := strings.CutPrefix(item, s.layout.signaturePrefix); ok {
			if signature, err := s.encoding.decode(strings.TrimSpace(text)); err == nil && len(signature) > 0 {
				found.signatures = append(found.signatures, signature)
			}
		} else if text, ok := strings.CutPrefix(item, s.layout.timePrefix); ok && s.layout.timePrefix != "" {
			found.time = text
		}
	}
	return found
}

// maxItems is far more than a sender puts in a signature header while it changes its secret.
const maxItems = 32

// write replaces one set of signature headers.
func (s *Sender) write(header http.Header, names headerNames, m signed) {
	var items []string
	if s.layout.timePrefix != "" {
		items = append(items, s.layout.timePrefix+m.time)
	}
	for _, signature := range m.signatures {
		items = append(items, s.layout.signaturePrefix+s.encoding.encode(signature))
	}
	header.Set(names.signature, strings.Join(items, s.layout.separator))
	if names.time != "" {
		header.Set(names.time, m.time)
	}
}

// sign returns a message's signature under each key, and reads its body once.
func (s *Sender) sign(id, time string, body replay.Content, keys ...[]byte) (signed, error) {
	macs, writers := make([]hash.Hash, len(keys)), make([]io.Writer, len(keys))
	for i, key := range keys {
		macs[i] = hmac.New(s.hash, key)
		writers[i] = macs[i]
	}
	all := io.MultiWriter(writers...)
	_, _ = strings.NewReplacer("<id>", id, "<t>", time).WriteString(all, s.preamble) // A hash takes all that it is given.
	if err := replay.Copy(all, body); err != nil {
		return signed{}, err
	}
	m := signed{id: id, time: time}
	for _, mac := range macs {
		m.signatures = append(m.signatures, mac.Sum(nil))
	}
	return m, nil
}

func unixText(t time.Time) string { return strconv.FormatInt(t.Unix(), 10) }

// SignStandard sets the headers of Standard Webhooks, with a signature for each key.
func SignStandard(header http.Header, id string, body replay.Content, now time.Time, keys [][]byte) error {
	s := Named("standard")
	m, err := s.sign(id, unixText(now), body, keys...)
	if err != nil {
		return err
	}
	header.Set(s.headers[0].id, id)
	s.write(header, s.headers[0], m)
	return nil
}

// StandardHeaders lists those that [SignStandard] sets.
func StandardHeaders() []string {
	names := senders["standard"].headers[0]
	return []string{names.id, names.time, names.signature}
}
