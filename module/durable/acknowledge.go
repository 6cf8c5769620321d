package durable

import (
	"io"
	"net/http"
	"strings"

	"github.com/caddy-retry/caddy-retry/internal/queue"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/message"
	"github.com/caddy-retry/caddy-retry/module/internal/observe"
)

// acknowledge tells a sender that its request is stored.
func (a *acceptor) acknowledge(w http.ResponseWriter, r *http.Request, delivery *queue.Delivery) error {
	v := a.values.Acknowledge
	if v.Body == "" && v.HasBody() {
		return writeReceipt(w, r, v.Status, delivery)
	}
	setLocation(w, r, delivery)
	if v.Body != "" {
		w.Header().Set("Content-Type", message.TypeOfText(v.Body))
	}
	w.WriteHeader(v.Status)
	if v.Body == "" {
		return nil
	}
	_, err := io.WriteString(w, v.Body)
	return err
}

func writeReceipt(w http.ResponseWriter, r *http.Request, status int, delivery *queue.Delivery) error {
	setLocation(w, r, delivery)
	return observe.WriteJSON(w, status, struct {
		ID    string      `json:"id"`
		State queue.State `json:"state"`
	}{delivery.ID, delivery.State})
}

func setLocation(w http.ResponseWriter, r *http.Request, delivery *queue.Delivery) {
	_, target := message.Original(r)
	path := target.EscapedPath()
	if strings.HasPrefix(path, "//") { // which would name a host
		path = "/." + path
	}
	w.Header().Set("Location", path+"?"+askStatus+"="+delivery.ID)
}
