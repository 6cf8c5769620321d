// Package resume goes on with a download that breaks off, so that its reader gets one version whole or sees the break.
package resume

import (
	"context"
	"errors"
	"hash/maphash"
	"io"
	"net/http"
	"sync"
)

// Break is where a download stands when its body fails.
type Break struct {
	Err error
	// Request asks for the rest. Closing the download ends its context.
	Request *http.Request
	// Progressed says that so much has come since the last break that the attempts are counted afresh.
	Progressed bool
	// Accept takes over the body of res if it goes on with the same version.
	Accept func(res *http.Response) bool
}

// Source is where a download comes from.
type Source interface {
	// Fetch gets the rest, and reports whether Accept took it.
	Fetch(Break) bool
}

const progressBytes = 64 << 10

// download is a response body that goes on when it breaks.
type download struct {
	req     *http.Request
	source  Source
	version version
	next    int64 // the offset in the whole representation of the next byte
	brokeAt int64 // next, as it was at the last break
	skip    int64 // bytes at the start of body that the caller already has
	resumed bool  // body is not the first response's
	unsized bool  // body is a range that states no length, so it may run over
	broken  error // the break that the next Read deals with
	end     error

	// With only a date for its validator, a download keeps a hash of what it has given. A whole new body
	// that starts with the same bytes is one version whatever its date, since the reader gets exactly that body.
	given, skipped *maphash.Hash

	mu     sync.Mutex // Close may interrupt Read
	body   io.ReadCloser
	cancel context.CancelFunc
	closed bool
}

// Wrap takes over the body of res, the response to req, if it could be resumed.
func Wrap(req *http.Request, res *http.Response, source Source) {
	var v version
	if (req.Method == http.MethodGet || req.Method == "") && v.read(res) {
		d := &download{req: req, source: source, version: v, next: v.first, brokeAt: v.first, body: res.Body}
		res.Body = d
		if v.etag == "" {
			d.given = new(maphash.Hash)
		}
	}
}

func (d *download) Read(p []byte) (int, error) {
	for d.end == nil && len(p) > 0 {
		if d.broken != nil {
			if !d.resume() {
				d.end = d.broken
			}
			d.broken = nil
		} else if n := d.readPart(p); n > 0 {
			return n, d.end
		}
	}
	return 0, d.end
}

// readPart reads from the present response, and notes how it ends.
func (d *download) readPart(p []byte) int {
	if d.skip > 0 {
		p = p[:min(int64(len(p)), d.skip)]
	} else if end := d.version.end; end >= 0 && d.resumed {
		p = p[:min(int64(len(p)), end-d.next)] // a whole body may be standing in for a range
	}
	n, err := d.body.Read(p)
	if d.skip > 0 {
		if !d.drop(p[:n]) {
			d.end = errors.New("the upstream sent another version when it was asked for the rest")
			return 0
		}
		n = 0
	} else if d.given != nil {
		_, _ = d.given.Write(p[:n])
	}
	d.next += int64(n)
	switch complete := d.next == d.version.end; {
	case complete && d.unsized && err == nil && hasMore(d.body):
		d.end = errors.New("the upstream sent more than the range that it stated")
		return 0 // without its last bytes the download cannot look whole
	case err == nil && (!complete || !d.resumed):
	case complete, err == io.EOF && d.version.end < 0 && d.skip == 0:
		d.end = io.EOF
	case err == io.EOF && !d.resumed:
		d.end = io.EOF // it is the upstream's own response, however its length strikes us
	case err == io.EOF:
		d.broken = io.ErrUnexpectedEOF
	default:
		d.broken = err
	}
	return n
}

// drop skips bytes that the reader already has, unless they turn out to differ from those.
func (d *download) drop(p []byte) bool {
	d.skip -= int64(len(p))
	if d.skipped == nil {
		return true
	}
	_, _ = d.skipped.Write(p)
	return d.skip > 0 || d.skipped.Sum64() == d.given.Sum64()
}

func hasMore(r io.Reader) bool {
	n, _ := io.CopyN(io.Discard, r, 1)
	return n > 0
}

func (d *download) resume() bool {
	validator, strong := d.version.validator()
	ctx, cancel := context.WithCancel(d.req.Context())
	if !strong || ctx.Err() != nil || !d.letGo(cancel) {
		cancel()
		return false
	}
	req, ranged := d.req.WithContext(ctx), !signsItsRange(d.req)
	if ranged {
		req.Header = d.version.rangeHeader(req.Header, d.next, validator)
	}
	progressed := d.next-d.brokeAt >= progressBytes
	d.brokeAt, d.resumed = d.next, true
	return d.source.Fetch(Break{d.broken, req, progressed, func(res *http.Response) (ok bool) {
		d.unsized = res.StatusCode == http.StatusPartialContent && lengthOf(res) < 0
		d.skip, ok = d.version.continuedBy(res, d.next, ranged)
		d.skipped = nil
		if d.version.unproven(res, ranged) {
			d.skipped = new(maphash.Hash)
			d.skipped.SetSeed(d.given.Seed())
		}
		return ok && d.take(res.Body)
	}})
}

// letGo closes the broken body, unless the download has been closed. It keeps the function that cancels the next request.
func (d *download) letGo(cancel context.CancelFunc) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		_ = d.closeBody()
		d.body, d.cancel = http.NoBody, cancel
	}
	return !d.closed
}

func (d *download) take(body io.ReadCloser) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.body = body
	}
	return !d.closed
}

func (d *download) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	return d.closeBody()
}

func (d *download) closeBody() error {
	if d.cancel != nil {
		defer d.cancel()
	}
	return d.body.Close()
}
