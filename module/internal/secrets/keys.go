package secrets

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/caddy-retry/caddy-retry/internal/credential"
	"github.com/caddy-retry/caddy-retry/module/internal/lifecycle"
	"github.com/caddy-retry/caddy-retry/module/internal/settings"
)

const (
	mostKeys    = 1000
	longestName = 64
)

// keyring is a pool, with its hold on what is known of its present keys.
type keyring struct {
	Setup
	pool    *credential.Pool
	written []credential.Key // in the configuration
	health  lifecycle.Holder
}

// healthKey lets a key's state outlast any change but that of its value or of the transport's name.
type healthKey struct {
	transport string
	value     [sha256.Size]byte
}

func (s Setup) pool() (*credential.Pool, error) {
	name, prefix := s.Policies.CredentialHeader()
	maxWait := max(0, cmp.Or(s.Values.KeyWait, defaultMaxWait))
	r := &keyring{Setup: s, pool: credential.NewPool(s.headerOr(credential.Header{Name: name, Prefix: prefix}), maxWait, s.Listener)}
	for _, k := range s.Key {
		value, err := settings.Expand("key "+k.Name, k.Value)
		if err != nil {
			return nil, err
		}
		key, err := newKey(k.Name, strings.TrimSpace(value))
		if err != nil {
			return nil, fmt.Errorf("key %q: %w", k.Name, err)
		}
		r.written = append(r.written, key)
	}
	if s.File == "" {
		s.Holder.OnRelease(r.health.Release)
		return r.pool, r.set(nil)
	}
	file, err := openKeyFile(s.File, r.set)
	if err != nil {
		return nil, fmt.Errorf("file: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.Holder.OnRelease(stop)
	go func() {
		defer r.health.Release()
		file.follow(ctx, s.Listener)
	}()
	return r.pool, nil
}

// newKey names a key that has no name by a short hash.
func newKey(name, value string) (credential.Key, error) {
	switch {
	case value == "" || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }):
		return credential.Key{}, errors.New("the value is empty, or has a character that is not printable ASCII")
	case len(name) > longestName || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }):
		return credential.Key{}, fmt.Errorf("want a name of up to %d bytes of printable text, before the value", longestName)
	}
	sum := sha256.Sum256([]byte(value))
	return credential.Key{Name: cmp.Or(name, hex.EncodeToString(sum[:4])), Value: value}, nil
}

// set gives the pool the written keys and those of the file. If it fails, the pool is unchanged.
func (r *keyring) set(fromFile []credential.Key) error {
	all := slices.Concat(r.written, fromFile)
	if len(all) > mostKeys {
		return fmt.Errorf("there are %d keys; want at most %d", len(all), mostKeys)
	}
	var keys []credential.Key
	for _, k := range all {
		if i := slices.IndexFunc(keys, func(other credential.Key) bool { return other.Value == k.Value }); i >= 0 {
			r.Listener.KeyRepeated(k.Name, keys[i].Name)
			continue
		}
		if slices.ContainsFunc(keys, func(other credential.Key) bool { return other.Name == k.Name }) {
			return fmt.Errorf("two keys have the name %q; give each its own, or none", k.Name)
		}
		keys = append(keys, k)
	}
	before := r.health
	defer before.Release()
	r.health = lifecycle.Holder{}
	for i, k := range keys {
		keys[i].Health = lifecycle.Keep(&r.health, healthKey{r.Values.Policies.Name, sha256.Sum256([]byte(k.Value))}, new(credential.Health))
	}
	r.pool.SetKeys(keys)
	return nil
}
