// Package share exchanges cool-downs with other instances through Caddy's storage, off the path of requests.
//
// Each cool-down of each process writes a record of its own, so none needs a lock.
package share

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/transport"
)

const (
	formatVersion = 1
	interval      = 300 * time.Millisecond
	syncTimeout   = 5 * time.Second
	maxPauses     = 1000
	// A record stays this long after it expires, so that its owner is seldom writing while another deletes.
	linger = time.Minute
)

// record is what is stored. Every format keeps version and expires.
type record struct {
	Version int           `json:"version"`
	Expires time.Time     `json:"expires"`
	Pauses  []storedPause `json:"pauses"`
}

type storedPause struct {
	Upstream string    `json:"upstream"`
	KeyHash  string    `json:"key_hash,omitempty"`
	Until    time.Time `json:"until"`
}

var instance = rand.Text()

// Syncer keeps one cool-down in step with those of other instances.
type Syncer struct {
	storage   certmagic.Storage
	cooldown  *transport.Cooldown
	logger    *zap.Logger
	dir, own  string
	published []storedPause
}

// New returns a syncer with the instances that use the same storage and group.
// Its settings tell this cool-down from the others of that group in this process.
func New(storage certmagic.Storage, cooldown *transport.Cooldown, group, settings string, logger *zap.Logger) *Syncer {
	dir := path.Join("retry", "cooldowns", digest(group))
	return &Syncer{storage: storage, cooldown: cooldown, logger: logger, dir: dir, own: path.Join(dir, instance+"-"+digest(settings)+".json")}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// Run works until ctx ends.
func (s *Syncer) Run(ctx context.Context) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		round, cancel := context.WithTimeout(ctx, syncTimeout)
		err := errors.Join(s.publish(round), s.adopt(round))
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			s.logger.Warn("cannot share cool-downs; this instance goes on alone", zap.Error(err))
		} else if err == nil && failing {
			s.logger.Info("sharing cool-downs again")
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// publish leaves out adopted pauses, which would otherwise echo between instances.
func (s *Syncer) publish(ctx context.Context) error {
	var pauses []storedPause
	for _, p := range s.cooldown.Pauses() {
		if time.Now().Before(p.Heard) {
			pauses = append(pauses, storedPause{p.Upstream, p.KeyHash, p.Heard.UTC()})
		}
	}
	slices.SortFunc(pauses, func(a, b storedPause) int {
		return cmp.Or(b.Until.Compare(a.Until), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.KeyHash, b.KeyHash))
	})
	pauses = pauses[:min(len(pauses), maxPauses)]
	if len(pauses) == 0 || slices.Equal(pauses, s.published) {
		return nil
	}
	data, err := json.Marshal(record{formatVersion, pauses[0].Until, pauses})
	if err == nil {
		err = s.storage.Store(ctx, s.own, data)
	}
	if err == nil {
		s.published = pauses
	}
	return err
}

func (s *Syncer) adopt(ctx context.Context) error {
	keys, err := s.storage.List(ctx, s.dir, false)
	faults := []error{unlessMissing(err)}
	for _, key := range keys {
		if path.Ext(key) == ".json" {
			faults = append(faults, unlessMissing(s.adoptRecord(ctx, key)))
		}
	}
	return errors.Join(faults...)
}

func (s *Syncer) adoptRecord(ctx context.Context, key string) error {
	data, err := s.storage.Load(ctx, key)
	if err != nil {
		return err
	}
	var r record
	readable := json.Unmarshal(data, &r) == nil && r.Version == formatVersion
	if !r.Expires.IsZero() && time.Since(r.Expires) > linger {
		return s.storage.Delete(ctx, key)
	}
	if readable && key != s.own {
		for _, p := range r.Pauses[:min(len(r.Pauses), maxPauses)] {
			if time.Now().Before(p.Until) {
				s.cooldown.Adopt(p.Upstream, p.KeyHash, p.Until)
			}
		}
	}
	return nil
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
