package queue

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/caddy-retry/caddy-retry/internal/store"
	"github.com/caddy-retry/caddy-retry/policy"
)

// Event is what a notice tells of.
type Event string

// The events. The first two have the names of the states in which they end a delivery.
const (
	EventDead      = Event(Dead)
	EventDelivered = Event(Delivered)
	EventPaused    = Event("paused")
)

// Notices is how a queue tells of its deliveries. A notice is a delivery of another queue, which has no notices of its own.
type Notices struct {
	Queue  *Queue
	Events []Event
	// Wanted reports whether a notice has anywhere to go. It runs inside a transaction, and must be quick.
	Wanted func(*Request) bool
	// Stored is called once for each notice, after its transaction has committed.
	Stored func()
}

// notice is one event in the life of a delivery.
type notice struct {
	event    Event
	delivery *Delivery
	about    *Request // nil if it cannot be read
	reason   policy.Reason
}

// notify stores a notice in the transaction of its event, so that there is never one without the other. No bound refuses it.
func (e *Engine) notify(tx *store.Tx, q *Queue, n notice) (err error) {
	if q.Notices == nil || !slices.Contains(q.Notices.Events, n.event) {
		return nil
	}
	request := n.request()
	if n.about != nil && !q.Notices.Wanted(request) {
		return nil
	}
	a := e.newAcceptance(q.Notices.Queue, request, Keys{Group: n.delivery.Group, Labels: n.delivery.Labels})
	a.request, err = store.Stage(context.Background(), e.store, store.KindRequest, request) // So small a body needs no write of its own.
	if err != nil {
		return err
	}
	tx.AfterCommit(q.Notices.Stored)
	return a.store(tx)
}

// noticeBody is what the receiver of a notice gets.
type noticeBody struct {
	Event      Event             `json:"event"`
	Queue      string            `json:"queue"`
	ID         string            `json:"id"`
	Group      string            `json:"group"`
	Labels     map[string]string `json:"labels"`
	Attempts   int               `json:"attempts"`
	LastStatus *int              `json:"last_status"`
	Reason     policy.Reason     `json:"reason"`
	Text       string            `json:"text"`
}

func (n notice) request() *Request {
	d := n.delivery
	body := noticeBody{n.event, d.Queue, d.ID, d.Group, map[string]string{}, d.Attempts, nil, n.reason, n.sentence()}
	if d.Labels != nil {
		body.Labels = d.Labels
	}
	if d.LastStatus != 0 {
		body.LastStatus = &d.LastStatus
	}
	encoded, _ := json.Marshal(body) // Strings and numbers always encode.
	request := &Request{
		Method: http.MethodPost, Proto: "HTTP/1.1", URI: "/", OriginalURI: "/",
		Header: http.Header{"Content-Type": {"application/json"}}, Content: bytes.NewReader(encoded),
	}
	if n.about != nil {
		request.Vars, request.JSONVars, request.Placeholders = n.about.Vars, n.about.JSONVars, n.about.NoticePlaceholders
	}
	return request
}

func (n notice) sentence() string {
	d, whose, last := n.delivery, "", ""
	if d.Group != "" {
		whose = " for " + chatLiteral(d.Group)
	}
	if d.LastStatus != 0 {
		last = fmt.Sprint(", last status: ", d.LastStatus)
	}
	switch n.event {
	case EventPaused:
		return fmt.Sprintf("The queue %s has paused its deliveries%s until an operator resumes them (%s%s).", d.Queue, whose, n.reason, last)
	case EventDelivered:
		return fmt.Sprintf("The queue %s has delivered %s%s (attempts: %d).", d.Queue, d.ID, whose, d.Attempts)
	default:
		return fmt.Sprintf("The queue %s has given up on %s%s (%s, attempts: %d%s).", d.Queue, d.ID, whose, n.reason, d.Attempts, last)
	}
}

// chatLiteral writes a client's text so that a chat finds no link, mention or formatting in it.
func chatLiteral(text string) string {
	return "`" + strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) || strings.ContainsRune("`<>", r) {
			return unicode.ReplacementChar
		}
		return r
	}, text) + "`"
}
