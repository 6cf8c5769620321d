package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"

	"github.com/caddy-retry/caddy-retry/internal/dedupe"
	"github.com/caddy-retry/caddy-retry/module/durable/internal/operate"
)

type keysPage struct {
	Name string
	// Here is the page's own query, without its cursor.
	Here     url.Values
	Form     filterForm
	Filtered bool
	operate.KeyPage
}

// States are the choices of its form.
func (keysPage) States() []dedupe.State { return operate.KeyStates }

func (v *pageVisit) showKeys(name string) (err error) {
	s := pageSubject{keys: name}
	if _, submitted := v.query.Take("find"); submitted {
		return v.redirect(s.with(filterIn(v.query)))
	}
	p := keysPage{Name: name}
	if p.KeyPage, err = v.operator.Keys(v.r.Context(), name, v.query); err != nil {
		return err
	}
	filter := url.Values(maps.Clone(v.query))
	filter.Del("after")
	p.Here, p.Form = s.with(filter), formOf(filter, v.operator.DedupeViews[name].Labels)
	p.Form.State = cmp.Or(p.Form.State, string(dedupe.Unknown))
	p.Filtered = filter.Has("label") || p.Form.State != string(dedupe.Unknown)
	return render(v, http.StatusOK, "keys", "Keys of "+name, p)
}

type keyPage struct {
	Name string
	operate.Key
	Form settleForm
}

// settleForm is an answer as it was typed.
type settleForm struct{ Status, Headers, Body string }

func (v *pageVisit) showKey(s pageSubject, status int, form settleForm) (err error) {
	p := keyPage{Name: s.keys, Form: form}
	if p.Key, err = v.operator.Key(s.keys, s.id); err != nil {
		return err
	}
	return render(v, status, "key", "Key "+s.id, p)
}
