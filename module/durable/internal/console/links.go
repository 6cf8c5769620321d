package console

import (
	"html/template"
	"maps"
	"net/url"
	"slices"
)

// addressOf is relative, and so leads to this console wherever it is served.
func addressOf(query url.Values) template.URL {
	return template.URL("?" + query.Encode()) // It has nothing but an encoded query.
}

// link takes names and values by turns.
func link(pairs ...string) template.URL { return linkWith(nil, pairs...) }

// linkWith adds to a query, or replaces a part of it.
func linkWith(query url.Values, pairs ...string) template.URL {
	all := url.Values{}
	maps.Copy(all, query)
	for pair := range slices.Chunk(pairs, 2) {
		all.Set(pair[0], pair[1])
	}
	return addressOf(all)
}

// with is the query of a subject's page, with more parameters.
func (s pageSubject) with(more url.Values) url.Values {
	query := url.Values{}
	maps.Copy(query, more)
	for name, value := range map[string]string{"queue": s.queue, "keys": s.keys, "id": s.id} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// crumb is a link to a page above the present one.
type crumb struct {
	Text    string
	Address template.URL
}

func crumbsOf(s pageSubject) (crumbs []crumb) {
	if s != (pageSubject{}) {
		crumbs = append(crumbs, crumb{"Overview", link()})
	}
	if s.id != "" {
		crumbs = append(crumbs, crumbOf(s))
	}
	return crumbs
}

// crumbOf leads to the subject's queue or keys.
func crumbOf(s pageSubject) crumb {
	if s.queue != "" {
		return crumb{"Queue " + s.queue, link("queue", s.queue)}
	}
	return crumb{"Keys of " + s.keys, link("keys", s.keys)}
}
