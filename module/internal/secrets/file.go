package secrets

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddy-retry/caddy-retry/internal/credential"
)

const (
	largestFile = 1 << 20
	pollEvery   = time.Second
)

// keyFile is a file of keys, and who is given them.
type keyFile struct {
	path  string
	apply func([]credential.Key) error
	last  reading // the latest that was acted on
}

// reading is the text of the file, or why there is none.
type reading struct{ text, fault string }

func openKeyFile(path string, apply func([]credential.Key) error) (*keyFile, error) {
	f := &keyFile{path: path, apply: apply}
	_, err := f.use(f.read())
	return f, err
}

// follow acts on a change once two polls agree, since the first may have met a file that was being written.
func (f *keyFile) follow(ctx context.Context, listener Listener) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for before := f.last; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := f.read()
		if now == before && now != f.last {
			keys, err := f.use(now)
			listener.KeyFileRead(f.path, keys, err)
		}
		before = now
	}
}

func (f *keyFile) read() reading {
	text, err := readText(f.path)
	if err != nil {
		return reading{fault: err.Error()}
	}
	return reading{text: text}
}

func readText(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > largestFile {
		return "", fmt.Errorf("%s: want a regular file of up to 1MiB", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, largestFile), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	return string(text), err
}

func (f *keyFile) use(r reading) (count int, err error) {
	f.last = r
	if r.fault != "" {
		return 0, errors.New(r.fault)
	}
	keys, err := parseKeys(r.text)
	if err == nil {
		err = f.apply(keys)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", f.path, err)
	}
	return len(keys), nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func parseKeys(text string) (keys []credential.Key, err error) {
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		words := strings.Fields(line)
		if comment := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); comment >= 0 {
			words = words[:comment]
		}
		var key credential.Key
		switch len(words) {
		case 0:
			continue
		case 1:
			key, err = newKey("", words[0])
		case 2:
			key, err = newKey(words[0], words[1])
		default:
			err = fmt.Errorf("it has %d words; want a name and a value, or the value alone", len(words))
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no key; want one on each line, as a name and a value or as the value alone")
	}
	return keys, nil
}
