package fallback

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-retry/caddy-retry/internal/outcome"
	"github.com/caddy-retry/caddy-retry/internal/replay"
	"github.com/caddy-retry/caddy-retry/module/internal/jsonset"
)

// change is give for a target with json_set, which needs the whole body first.
func (b *body) change(req *http.Request, edits []jsonset.Edit, h *Handler, expand func(string) string) (replay.Lender, *outcome.Refusal, error) {
	original, own, err := b.readWhole(req.Body, req.ContentLength, h.store)
	if original == nil {
		return nil, own, err
	}
	splices, own, err := edit(req.Context(), original, edits, h.editing, expand)
	if own != nil || err != nil {
		return nil, own, err
	}
	changed := jsonset.Spliced(original, splices)
	b.giveBack = append(b.giveBack, b.recording.Lend()) // it is still read after the recording is sealed
	req.Body, req.ContentLength, req.TransferEncoding = io.NopCloser(changed), changed.Size(), nil
	req.Header.Set("Content-Length", strconv.FormatInt(changed.Size(), 10))
	return editedBody{changed, b.recording}, nil, nil
}

// tryChange returns the refusal or the error that change would. Placeholders give strings, so their values make no difference.
func (b *body) tryChange(r *http.Request, edits []jsonset.Edit, h *Handler) (*outcome.Refusal, error) {
	if b.recording == nil {
		return nil, nil
	}
	reader := b.recording.NewReader(nil)
	if reader == nil {
		return nil, errGone
	}
	defer reader.Abort()
	original, own, err := b.readWhole(reader, r.ContentLength, h.store)
	if original != nil {
		_, own, err = edit(r.Context(), original, edits, h.editing, func(string) string { return "" })
	}
	return own, err
}

// readWhole records the rest of the body. It returns nothing at all if that is empty, as the body of a GET over HTTP/3 is.
func (b *body) readWhole(reader io.Reader, length int64, store *replay.Store) (*io.SectionReader, *outcome.Refusal, error) {
	if length > store.MaxSize {
		return nil, tooLarge(store), nil
	}
	size, err := io.Copy(io.Discard, io.LimitReader(reader, min(store.MaxSize, math.MaxInt64-1)+1))
	switch {
	case err != nil || size == 0:
		return nil, nil, err
	case size > store.MaxSize:
		return nil, tooLarge(store), nil
	case !b.recording.Replayable():
		return nil, &outcome.Refusal{
			Status: http.StatusServiceUnavailable, Type: "no_room_for_body", RetryAfter: time.Second,
			Message: "The proxy has to change this request's body, and has no room for it at the moment.",
		}, nil
	}
	return io.NewSectionReader(b.recording, 0, size), nil, nil
}

type editedBody struct {
	io.ReaderAt
	recording *replay.Recording
}

func (e editedBody) Lend() (giveBack func()) { return e.recording.Lend() }

// edit has the body in memory only while it holds one of the few places in editing.
func edit(ctx context.Context, original *io.SectionReader, edits []jsonset.Edit, editing chan struct{}, expand func(string) string,
) ([]jsonset.Splice, *outcome.Refusal, error) {
	select {
	case editing <- struct{}{}:
		defer func() { <-editing }()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	document := make([]byte, original.Size())
	if _, err := original.ReadAt(document, 0); err != nil {
		return nil, nil, caddyhttp.Error(http.StatusInternalServerError, fmt.Errorf("reading the recorded request body: %w", err))
	}
	splices, err := jsonset.Apply(document, edits, expand)
	if err != nil {
		return nil, &outcome.Refusal{
			Status: http.StatusBadRequest, Type: "invalid_json",
			Message: "The proxy has to change this request's JSON body, but " + err.Error() + ".",
		}, nil
	}
	return splices, nil, nil
}

func tooLarge(store *replay.Store) *outcome.Refusal {
	return &outcome.Refusal{
		Status: http.StatusRequestEntityTooLarge, Type: "body_too_large",
		Message: fmt.Sprintf("The proxy has to change this request's body, and can do so only up to %d bytes.", store.MaxSize),
	}
}
