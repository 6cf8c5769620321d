package failover

import (
	"bufio"
	"io"
	"net/http"
	"time"
)

// probePatience is as long as net/http waits to learn the same thing.
const probePatience = 200 * time.Millisecond

// mayBeEmpty reports a request whose body is most likely none. In HTTP/3 every GET has one, of unknown
// length, and with a body a response is neither held nor resumed.
func mayBeEmpty(req *http.Request) bool {
	return req.ProtoMajor == 3 && req.ContentLength < 0 && (req.Method == http.MethodGet || req.Method == http.MethodHead)
}

// probe returns nil for a body that ends without a byte, and otherwise one that reads the same.
func probe(body io.ReadCloser) io.ReadCloser {
	p := &probed{source: body, buffered: bufio.NewReaderSize(body, 16), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_, p.err = p.buffered.Peek(1)
	}()
	select {
	case <-p.done:
		if p.err == io.EOF {
			return nil
		}
	case <-time.After(probePatience):
	}
	return p
}

type probed struct {
	source   io.ReadCloser
	buffered *bufio.Reader
	done     chan struct{} // closed when the first read has returned
	err      error
}

func (p *probed) Read(into []byte) (int, error) {
	<-p.done
	if p.err != nil {
		return 0, p.err
	}
	return p.buffered.Read(into)
}

func (p *probed) Close() error {
	go func() {
		<-p.done
		_ = p.source.Close()
	}()
	return nil
}
