package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddy-retry/caddy-retry/internal/replay"
)

// The reasons for which a request is not taken for its sender's.
var (
	ErrMissing = errors.New("the request has no signature in the form that its sender uses")
	ErrExpired = errors.New("the time in the signature is too far from now")
	ErrWrong   = errors.New("the signature matches none of the secrets")
)

// Verifier checks the signatures of one sender, and makes them again for a later attempt.
type Verifier struct {
	*Sender
	tolerance time.Duration
	keys      [][]byte
	keyIDs    []keyID
}

// keyID names a key without giving it away.
type keyID = [8]byte

// Proof says that a request has passed a verifier. The names of its fields are part of the stored format.
type Proof struct {
	Sender string
	Key    keyID
}

// NewVerifier takes one or more secrets. Its error quotes none.
func NewVerifier(sender *Sender, tolerance time.Duration, secrets ...string) (*Verifier, error) {
	v := &Verifier{Sender: sender, tolerance: tolerance}
	for i, secret := range secrets {
		key, err := []byte(secret), error(nil)
		if secret == "" {
			err = errors.New("it is empty, so anyone could sign with it")
		} else if sender.key != nil {
			key, err = sender.key(secret)
		}
		if err != nil {
			return nil, fmt.Errorf("secret %d: %w", i+1, err)
		}
		sum := sha256.Sum256(append([]byte("caddy-retry key id\n"), key...))
		v.keys, v.keyIDs = append(v.keys, key), append(v.keyIDs, keyID(sum[:]))
	}
	return v, nil
}

// CheckHeader finds the faults that show without the body, so that no room is spent on such a request.
func (v *Verifier) CheckHeader(header http.Header, now time.Time) error {
	return v.checkClaim(v.read(header), now)
}

func (v *Verifier) checkClaim(claimed signed, now time.Time) error {
	if len(claimed.signatures) == 0 {
		return ErrMissing
	}
	if !v.SignsTime() {
		return nil
	}
	seconds, err := strconv.ParseUint(claimed.time, 10, 40)
	if err != nil {
		return ErrMissing
	}
	if now.Truncate(time.Second).Sub(time.Unix(int64(seconds), 0)).Abs() > v.tolerance {
		return ErrExpired
	}
	return nil
}

// Verify checks a request that arrived at this time. An error other than the three above is one of reading the body.
func (v *Verifier) Verify(header http.Header, body replay.Content, arrived time.Time) (*Proof, error) {
	claimed := v.read(header)
	if err := v.checkClaim(claimed, arrived); err != nil {
		return nil, err
	}
	expected, err := v.sign(claimed.id, claimed.time, body, v.keys...)
	if err != nil {
		return nil, err
	}
	for i, want := range expected.signatures {
		if slices.ContainsFunc(claimed.signatures, func(got []byte) bool { return hmac.Equal(got, want) }) {
			return &Proof{v.Name, v.keyIDs[i]}, nil
		}
	}
	return nil, ErrWrong
}

// SignAfresh gives a request the signature that its sender would make now: with the key that matched or, if that is
// gone, with the first. It leaves a request alone unless the proof says that it has come from this kind of sender.
func (v *Verifier) SignAfresh(header http.Header, body replay.Content, proof *Proof, now time.Time) error {
	if proof == nil || proof.Sender != v.Name {
		return nil
	}
	key := v.keys[max(0, slices.Index(v.keyIDs, proof.Key))]
	fresh, err := v.sign(v.read(header).id, unixText(now), body, key)
	if err != nil {
		return err
	}
	verified := v.namesIn(header)
	for _, names := range v.headers { // A sender may use two sets of names at once. Only the id of one has been verified.
		if names == verified || header.Get(names.signature) != "" && header.Get(names.id) == fresh.id {
			v.write(header, names, fresh)
		}
	}
	return nil
}
