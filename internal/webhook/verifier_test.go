package webhook

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/caddy-retry/caddy-retry/internal/jsonpath"
)

const (
	newSecret, oldSecret, otherSecret = "whsec_bmV3", "whsec_b2xk", "whsec_b3RoZXI="

	event = `{"id":"in body","event_id":"in body","notification_id":"in body"}`
)

var sentAt = time.Unix(1_800_000_000, 0)

func mac(key, text string) []byte {
	h := hmac.New(sha256.New, []byte(key))
	h.Write([]byte(text))
	return h.Sum(nil)
}

func hexMAC(key, text string) string    { return hex.EncodeToString(mac(key, text)) }
func base64MAC(key, text string) string { return base64.StdEncoding.EncodeToString(mac(key, text)) }

func headerOf(lines ...string) http.Header {
	header := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header.Add(name, value)
	}
	return header
}

// asSent makes the headers that each sender's documentation describes, without the table that is under test.
func asSent(sender, secret string, at time.Time, body string) http.Header {
	t := unixText(at)
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	return headerOf(map[string][]string{
		"github":   {"X-Hub-Signature-256: sha256=" + hexMAC(secret, body), "X-GitHub-Delivery: in header", "X-GitHub-Hook-ID: 7"},
		"paddle":   {"Paddle-Signature: ts=" + t + ";h1=" + hexMAC(secret, t+":"+body)},
		"shopify":  {"X-Shopify-Hmac-Sha256: " + base64MAC(secret, body), "X-Shopify-Webhook-Id: in header"},
		"slack":    {"X-Slack-Signature: v0=" + hexMAC(secret, "v0:"+t+":"+body), "X-Slack-Request-Timestamp: " + t},
		"standard": {"Webhook-Signature: v1," + base64MAC(string(key), "in header."+t+"."+body), "Webhook-Timestamp: " + t, "Webhook-Id: in header"},
		"stripe":   {"Stripe-Signature: t=" + t + ",v1=" + hexMAC(secret, t+"."+body)},
	}[sender]...)
}

func verifierFor(t *testing.T, sender string, secrets ...string) *Verifier {
	t.Helper()
	v, err := NewVerifier(Named(sender), 5*time.Minute, secrets...)
	require.NoError(t, err)
	return v
}

func verdict(v *Verifier, header http.Header, body string) error {
	_, err := v.Verify(header, strings.NewReader(body), sentAt)
	return err
}

func TestEachSenderIsVerified(t *testing.T) {
	for _, sender := range SenderNames() {
		t.Run(sender, func(t *testing.T) {
			v := verifierFor(t, sender, newSecret, oldSecret)
			assert.NoError(t, verdict(v, asSent(sender, newSecret, sentAt, event), event))
			assert.NoError(t, verdict(v, asSent(sender, oldSecret, sentAt, ""), ""))
			assert.ErrorIs(t, verdict(v, asSent(sender, otherSecret, sentAt, event), event), ErrWrong)
			assert.ErrorIs(t, verdict(v, asSent(sender, newSecret, sentAt, event), event+" "), ErrWrong)
			assert.ErrorIs(t, verdict(v, http.Header{}, event), ErrMissing)
			for age, inTime := range map[time.Duration]bool{300: true, -300: true, 301: false, -301: false} {
				header := asSent(sender, newSecret, sentAt.Add(-age*time.Second), event)
				expires := !inTime && sender != "github" && sender != "shopify"
				assert.Equal(t, expires, errors.Is(verdict(v, header, event), ErrExpired), age)
				assert.Equal(t, expires, v.CheckHeader(header, sentAt) != nil, age)
			}

			id, hook := v.Event(asSent(sender, newSecret, sentAt, event), func(path string) string { return jsonpath.Get(event, path) })
			want := map[string]string{"github": "in header7", "shopify": "in header", "standard": "in header"}[sender]
			assert.Equal(t, cmp.Or(want, "in body"), id+hook)
		})
	}
}

func TestALateAttemptIsSignedAsItsSenderWouldSignItThen(t *testing.T) {
	later := sentAt.Add(72 * time.Hour)
	for _, sender := range SenderNames() {
		proof, err := verifierFor(t, sender, newSecret, oldSecret).Verify(asSent(sender, oldSecret, sentAt, event), strings.NewReader(event), sentAt)
		require.NoError(t, err)
		afresh := func(proof *Proof, secrets ...string) http.Header {
			header := asSent(sender, oldSecret, sentAt, event)
			require.NoError(t, verifierFor(t, sender, secrets...).SignAfresh(header, strings.NewReader(event), proof, later))
			return header
		}
		assert.Equal(t, asSent(sender, oldSecret, later, event), afresh(proof, otherSecret, newSecret, oldSecret), "with the secret that matched")
		assert.Equal(t, asSent(sender, otherSecret, later, event), afresh(proof, otherSecret, newSecret), "or else with the first")
		assert.Equal(t, asSent(sender, oldSecret, sentAt, event), afresh(nil, newSecret), "but not without a proof")
		assert.Equal(t, asSent(sender, oldSecret, sentAt, event), afresh(&Proof{Sender: "another"}, newSecret), "nor with another sender's")
	}
}

func TestSignatureHeadersAsTheyCome(t *testing.T) {
	now := unixText(sentAt)
	good, bad := hexMAC("s", now+"."+event), hexMAC("x", now+"."+event)
	for value, want := range map[string]error{
		"t=" + now + ",v1=" + bad + ",v1=" + good + ",v0=" + bad: nil,
		"v1=zz, v1=" + strings.ToUpper(good) + ", t=" + now:      nil,
		"t=" + now + ",v0=" + good:                               ErrMissing,
		"t=" + now + ",v1=":                                      ErrMissing,
		"v1=" + good:                                             ErrMissing,
		"t=9223372036854775807,v1=" + good:                       ErrMissing,
		"t=" + now + ",v1=" + good[:32]:                          ErrWrong,
		"t=1,t=" + now + ",v1=" + hexMAC("s", "1."+event):        ErrWrong,
		"t=" + now + ",t=1,v1=" + hexMAC("s", "1."+event):        ErrExpired,
	} {
		assert.Equal(t, want, verdict(verifierFor(t, "stripe", "s"), headerOf("Stripe-Signature: "+value), event), value)
	}
}

func TestOnlyTheIDThatWasVerifiedIsSignedUnderTheOtherNames(t *testing.T) {
	v, later := verifierFor(t, "standard", newSecret), sentAt.Add(time.Hour)
	withSvix := func(header http.Header, keep bool) http.Header {
		for _, part := range []string{"Id", "Timestamp", "Signature"} {
			header.Set("Svix-"+part, header.Get("Webhook-"+part))
			if !keep {
				header.Del("Webhook-" + part)
			}
		}
		return header
	}
	afresh := func(header http.Header) http.Header {
		proof, err := v.Verify(header, strings.NewReader(event), sentAt)
		require.NoError(t, err)
		require.NoError(t, v.SignAfresh(header, strings.NewReader(event), proof, later))
		return header
	}
	for _, both := range []bool{false, true} {
		assert.Equal(t, withSvix(asSent("standard", newSecret, later, event), both), afresh(withSvix(asSent("standard", newSecret, sentAt, event), both)))
	}
	added := asSent("standard", newSecret, sentAt, event)
	added.Set("Svix-Id", "another")
	added.Set("Svix-Signature", "v1,AAAA")
	assert.Equal(t, "v1,AAAA", afresh(added).Get("Svix-Signature"))
}

func TestASenderThatIsDescribedByItsHeader(t *testing.T) {
	v, err := NewVerifier(HMAC("x-sig", "HMAC ", sha1.New, Base64), 0, "Jefe")
	require.NoError(t, err)
	const text, signature = "what do ya want for nothing?", "7/zfauXrL6LSdBbV8YTfnCWafHk=" // RFC 2202, test case 2
	assert.NoError(t, verdict(v, headerOf("X-Sig: HMAC "+signature), text))
	assert.ErrorIs(t, verdict(v, headerOf("X-Sig: "+signature), text), ErrMissing)
}

func TestStandardSignaturesAreOneForEachKey(t *testing.T) {
	header := headerOf("Webhook-Signature: a client's", "Webhook-Id: a client's")
	require.NoError(t, SignStandard(header, "id", strings.NewReader("body"), sentAt, [][]byte{[]byte("a"), []byte("b")}))
	text := "id.1800000000.body"
	assert.Equal(t, headerOf("Webhook-Id: id", "Webhook-Timestamp: 1800000000", "Webhook-Signature: v1,"+base64MAC("a", text)+" v1,"+base64MAC("b", text)), header)
	for _, secret := range []string{"bmV3", "whsec_", "whsec_not base64"} {
		_, err := StandardKey(secret)
		assert.Error(t, err, secret)
	}
}

// Whatever the headers hold, a request passes only with the signature of its own time, and is then signed so that it passes later too.
func FuzzSignatureHeaders(f *testing.F) {
	for i, sender := range SenderNames() {
		header, names := asSent(sender, newSecret, sentAt, event), Named(sender).headers[0]
		good := header.Get(names.signature)
		for _, value := range []string{good, good + good, good + ";h1=00,v1=00 v1,AA==", good[1:], good[:len(good)-2], "", ",;= ,", "t=-1,ts=1e9;v1=\xff"} {
			f.Add(uint8(i), value, header.Get(names.time), header.Get(names.id))
		}
		f.Add(uint8(i), good, "18000000000000000000000", "<t>")
	}
	f.Fuzz(func(t *testing.T, which uint8, signature, timestamp, id string) {
		sender := SenderNames()[int(which)%len(senders)]
		v := verifierFor(t, sender, newSecret)
		names := v.headers[0]
		header := http.Header{names.signature: {signature}, names.time: {timestamp}, names.id: {id}}
		delete(header, "")
		assert.Error(t, verdict(verifierFor(t, sender, otherSecret), header, event), "a secret that has signed nothing")
		assert.Error(t, verdict(v, header, "another body"))
		proof, err := v.Verify(header, strings.NewReader(event), sentAt)
		if err != nil {
			return
		}
		assert.Contains(t, v.read(header).signatures, v.read(asSent(sender, newSecret, sentAt, event)).signatures[0])
		later := sentAt.Add(time.Hour)
		require.NoError(t, v.SignAfresh(header, strings.NewReader(event), proof, later))
		_, err = v.Verify(header, strings.NewReader(event), later)
		assert.NoError(t, err)
	})
}
