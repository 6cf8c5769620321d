package credential

import (
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"
)

const doubtLasts = 10 * time.Second

// Key is one of a pool.
type Key struct {
	Name, Value string
	Health      *Health
}

// Pool is API keys that any request may use.
type Pool struct {
	header   Header
	maxWait  time.Duration
	listener Listener

	keys atomic.Pointer[[]*poolKey]
	// Requests start at the keys in turn. Moves have turns of their own, or a dead key's share would all go to its neighbour.
	starts, moves atomic.Uint64
	doubtUntil    atomic.Int64 // in Unix nanoseconds
}

type poolKey struct {
	*Health
	name string
	hash uint64 // of the name
	line []string
}

// NewPool returns a pool that needs SetKeys before its first request.
func NewPool(header Header, maxWait time.Duration, listener Listener) *Pool {
	return &Pool{header: header, maxWait: maxWait, listener: listener}
}

// SetKeys replaces the keys, of which there must be one or more.
func (p *Pool) SetKeys(keys []Key) {
	all := make([]*poolKey, len(keys))
	for i, k := range keys {
		all[i] = &poolKey{k.Health, k.Name, hashOf(k.Name), p.header.line(k.Value)}
	}
	p.keys.Store(&all)
}

// hashOf is the same on every instance, and 0 only for empty text.
func hashOf(text string) uint64 {
	if text == "" {
		return 0
	}
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// weight ranks the key for one value. A value keeps to its heaviest key, so adding or removing a key moves only that key's share.
func (k *poolKey) weight(affinity uint64) uint64 {
	x := k.hash ^ affinity // What follows is SplitMix64's mixer.
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// heaviest is nil if no key is accepted.
func heaviest(keys []*poolKey, weight func(*poolKey) uint64, accept func(*poolKey) bool) (best *poolKey) {
	var most uint64
	for _, k := range keys {
		if w := weight(k); (best == nil || w > most) && accept(k) {
			best, most = k, w
		}
	}
	return best
}

// inTurn is nil if no key is accepted. It may also be if other requests take their turns meanwhile.
func inTurn(keys []*poolKey, turn *atomic.Uint64, accept func(*poolKey) bool) *poolKey {
	for range keys {
		if k := keys[(turn.Add(1)-1)%uint64(len(keys))]; accept(k) {
			return k
		}
	}
	return nil
}

// outlook takes a key for free if its long rest is in doubt. Otherwise one model's limit would keep
// leaving the other models with only the key that has been tried early.
func (p *Pool) outlook(k *poolKey, now time.Time) outlook {
	o := k.outlook(now)
	if o.isLongRest() && !o.borneOut && now.UnixNano() < p.doubtUntil.Load() {
		o.wait = 0
	}
	return o
}

// doubtLongRests follows an attempt that has shown that a long rest was for other requests.
func (p *Pool) doubtLongRests() { p.doubtUntil.Store(time.Now().Add(doubtLasts).UnixNano()) }

// MaxWait implements [Source].
func (p *Pool) MaxWait() time.Duration { return p.maxWait }

// RestsUntil implements [Source]. Nobody waits for a key that is out.
func (p *Pool) RestsUntil() (first time.Time) {
	now := time.Now()
	for _, k := range *p.keys.Load() {
		switch o := p.outlook(k, now); {
		case o.out:
		case o.wait == 0:
			return time.Time{}
		case first.IsZero() || now.Add(o.wait).Before(first):
			first = now.Add(o.wait)
		}
	}
	return first
}

// Status implements [Source].
func (p *Pool) Status() (all []Status) {
	now := time.Now()
	for _, k := range *p.keys.Load() {
		all = append(all, k.status(k.name, now))
	}
	return all
}
