package media

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/bits"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// Whole is the limit for a reader that wants all of a body. It allows every window that HTTP does (RFC 7932 and RFC 9659).
const Whole = 8 << 20

// Decode undoes an [Encoding], for a reader that wants at most limit bytes. For one that it does not know, the error is [errors.ErrUnsupported].
func Decode(body io.Reader, encoding string, limit int64) (io.ReadCloser, error) {
	// A decoder allocates the window that the stream's header asks for, which can be gigabytes. The
	// first limit bytes cannot refer further back than limit, so a window that small decodes them alike.
	const smallestWindowLog, zstdBlock = 18, 128 << 10
	windowLog := max(smallestWindowLog, bits.Len64(uint64(limit+zstdBlock)))

	switch encoding {
	case "":
		return io.NopCloser(body), nil
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "br":
		return decodeBrotli(body, windowLog)
	case "zstd":
		return decodeZstd(body, windowLog)
	}
	return nil, errors.ErrUnsupported
}

// decodeBrotli narrows WBITS (RFC 7932, section 9.1): a 1 bit, then three that count up from 17.
func decodeBrotli(body io.Reader, windowLog int) (io.ReadCloser, error) {
	first := make([]byte, 1)
	if _, err := io.ReadFull(body, first); err != nil {
		return nil, err
	}
	if first[0]&1 == 1 && 17+int(first[0]>>1&7) > windowLog {
		first[0] = first[0]&^0b1110 | byte(windowLog-17)<<1
	}
	return io.NopCloser(brotli.NewReader(io.MultiReader(bytes.NewReader(first), body))), nil
}

// decodeZstd replaces the frame header (RFC 8878, section 3.1.1.1) with one that has a narrow window.
func decodeZstd(body io.Reader, windowLog int) (io.ReadCloser, error) {
	buffered := bufio.NewReader(body)
	start, _ := buffered.Peek(zstd.HeaderMaxSize) // a short frame has fewer bytes; Decode judges that
	var header zstd.Header
	if err := header.Decode(start); err != nil {
		return nil, err
	}
	var frame io.Reader = buffered
	window := uint64(1) << windowLog
	if max(header.WindowSize, header.FrameContentSize) > window {
		narrow := append(bytes.Clone(start[:4]), start[4]&0b100, byte(windowLog-10)<<3) // magic, checksum flag, window
		if _, err := buffered.Discard(header.HeaderSize); err != nil {
			return nil, err
		}
		frame = io.MultiReader(bytes.NewReader(narrow), buffered)
	}
	decoder, err := zstd.NewReader(frame,
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}
