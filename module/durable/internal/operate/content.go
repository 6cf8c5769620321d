package operate

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
)

// Content is what a delivery sends, and what it was last answered, with credentials masked.
type Content struct {
	Method  string      `json:"method"`
	Path    string      `json:"path"`
	Headers http.Header `json:"headers"`
	Body
	Size   int64   `json:"size"`   // of the whole body
	Answer *Answer `json:"answer"` // null if none has come
}

// Body is the start of one. It is text or else binary, or has neither if it was not kept.
type Body struct {
	Text      *string `json:"body,omitempty"`
	Binary    []byte  `json:"body_base64,omitempty"`
	Truncated bool    `json:"truncated,omitempty"`
}

// Answer is the latest that an attempt has had.
type Answer struct {
	Status int `json:"status"`
	Body
}

// Content shows up to so many bytes of the request's body.
func (o *Operator) Content(name, id string, most int64) (Content, error) {
	if err := o.checkQueue(name); err != nil {
		return Content{}, err
	}
	if !o.QueueViews[name].ShowContent {
		return Content{}, refuse(http.StatusForbidden, "the queue %q does not have show_content on this instance", name)
	}
	d, err := o.Engine.Get(name, id)
	if err != nil {
		return Content{}, withStatus(err)
	}
	c, err := o.readContent(d, most)
	Audit(o.Log, ShowContent, name, err, zap.String("id", id))
	if errors.Is(err, store.ErrDamaged) {
		return c, refuse(http.StatusConflict, "%w", err)
	}
	return c, withStatus(err)
}

func (o *Operator) readContent(d *queue.Delivery, most int64) (c Content, err error) {
	request, err := o.Engine.Request(d)
	if err != nil {
		return c, err
	}
	mask := newMask(request, o.QueueViews[d.Queue].PrivateHeaders)
	c = Content{Method: request.Method, Path: mask.address(request.URI), Headers: mask.header(request.Header), Size: replay.Open(request.Content).Size()}
	if c.Body, err = bodyOf(request.Content, most, false, mask); err != nil {
		return c, err
	}
	answer, err := o.latestAnswer(d)
	if answer != nil {
		c.Answer = &Answer{Status: answer.Status}
		c.Answer.Body, err = bodyOf(answer.Content, most, answer.Truncated, mask)
	} else if status := latestStatus(d.History); status != 0 {
		c.Answer = &Answer{Status: status}
	}
	return c, err
}

// latestAnswer falls back on the answer that ended the delivery, which is stored also while show_content is off.
func (o *Operator) latestAnswer(d *queue.Delivery) (*store.Response, error) {
	answer, err := o.Engine.Excerpt(d)
	if answer == nil && err == nil {
		answer, err = o.Engine.Response(d)
		if answer != nil {
			answer = message.Excerpt(answer)
		}
	}
	if errors.Is(err, store.ErrDamaged) { // The request can be shown without it.
		return nil, nil
	}
	return answer, err
}

func latestStatus(history []queue.Attempt) (status int) {
	for _, attempt := range history {
		if attempt.Status != 0 {
			status = attempt.Status
		}
	}
	return status
}

// bodyOf takes whether the content is itself only a start.
func bodyOf(content replay.Content, most int64, truncated bool, m *mask) (Body, error) {
	whole := replay.Open(content)
	var start strings.Builder
	start.Grow(int(min(whole.Size(), most)))
	if _, err := io.Copy(&start, io.LimitReader(whole, most)); err != nil {
		return Body{}, err
	}
	b := Body{Truncated: truncated || whole.Size() > most}
	masked := m.body(start.String(), b.Truncated)
	text := masked
	for cut := 1; b.Truncated && cut < utf8.UTFMax && cut <= len(masked) && !utf8.ValidString(text); cut++ { // The cut may have gone through a character.
		text = masked[:len(masked)-cut]
	}
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isBinary) {
		b.Text = &text
	} else {
		b.Binary = []byte(masked)
	}
	return b, nil
}

// isBinary is false for an escape, which the text of a program's error may have for its colours.
func isBinary(r rune) bool { return r < ' ' && !unicode.IsSpace(r) && r != '\x1b' }
