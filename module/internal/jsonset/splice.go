package jsonset

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Splice replaces some bytes of a document.
type Splice struct {
	at, remove int64
	insert     string
}

// locate finds the bytes to change. sjson would rewrite the whole document, and drop white space as it does.
func locate(document string, path []string, value string) (Splice, error) {
	node := gjson.Parse(document)
	node.Index = len(document) - len(strings.TrimLeft(document, " \t\r\n"))
	for i, step := range path {
		if node.Type == gjson.Null && i > 0 {
			value = nested(path[i:], value)
			break
		}
		found, members := children(node, step)
		switch {
		case len(found) == 1:
			node = found[0]
		case len(found) > 1: // parsers differ on which one counts
			return Splice{}, errors.New("a key on that path is given twice")
		case node.IsObject():
			member := quote(step) + ":" + nested(path[i+1:], value)
			if members > 0 {
				member = "," + member
			}
			return Splice{at: int64(node.Index + strings.LastIndexByte(node.Raw, '}')), insert: member}, nil
		default:
			return Splice{}, errors.New("the path meets a value that is no object, or an array without that position")
		}
	}
	return Splice{int64(node.Index), int64(len(node.Raw)), value}, nil
}

// children returns those of an object or array that step names, and how many it has in all.
func children(node gjson.Result, step string) (found []gjson.Result, count int) {
	if node.Type != gjson.JSON {
		return nil, 0
	}
	isArray := node.IsArray()
	for key, child := range node.ForEach {
		if isArray && strconv.Itoa(count) == step || !isArray && key.Str == step {
			found = append(found, child)
			if len(found) > 1 {
				break
			}
		}
		count++
	}
	return found, count
}

func nested(path []string, value string) string {
	for _, key := range slices.Backward(path) {
		value = "{" + quote(key) + ":" + value + "}"
	}
	return value
}

// Spliced reads the changed document from the original, so that no second copy is kept.
func Spliced(original *io.SectionReader, splices []Splice) *io.SectionReader {
	for _, s := range splices {
		rest := s.at + s.remove
		parts := joined{
			io.NewSectionReader(original, 0, s.at),
			io.NewSectionReader(strings.NewReader(s.insert), 0, int64(len(s.insert))),
			io.NewSectionReader(original, rest, original.Size()-rest),
		}
		original = io.NewSectionReader(parts, 0, original.Size()-s.remove+int64(len(s.insert)))
	}
	return original
}

type joined []*io.SectionReader

func (j joined) ReadAt(p []byte, offset int64) (n int, err error) {
	for _, part := range j {
		if want := min(int64(len(p)-n), part.Size()-offset); want > 0 {
			more, err := part.ReadAt(p[n:n+int(want)], offset)
			n += more
			if int64(more) < want {
				return n, err
			}
		}
		offset = max(0, offset-part.Size())
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}
