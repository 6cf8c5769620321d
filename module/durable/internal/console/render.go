package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/caddy-retry/caddy-retry/module/internal/trouble"
)

//go:embed templates
var files embed.FS

// The style and the script stand in the page, and the policy names them by their hashes. So nothing else runs,
// not even a file of the site that the console shares its origin with.
var style, script = inline("templates/console.css"), inline("templates/refresh.js")

func inline(name string) string {
	text, _ := files.ReadFile(name)                       // It is embedded.
	return strings.ReplaceAll(string(text), "\r\n", "\n") // A browser hashes it that way, however it was checked out.
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

var contentPolicy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
	"; img-src data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

func setHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "same-origin") // With no-referrer, a form would not say its origin.
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
}

// templates are parsed at the first visit, so that a Caddy without a console pays nothing.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
		"link":   link, "linkWith": linkWith, "escape": url.QueryEscape,
		"number": number, "percent": percent, "span": span, "seconds": seconds, "size": size, "sentence": sentence,
		"utc": utc, "fromNow": fromNow, "statusText": http.StatusText, "reasonText": reasonText, "switchText": trouble.OfSwitch,
		"indented": indented, "chart": chartOf,
	}).ParseFS(files, "templates/*.html"))
})

// frame is what every page has around its content.
type frame struct {
	Title, User   string
	ReadOnly      bool
	Now           time.Time
	Crumbs        []crumb
	Notice, Error string
}

type page[T any] struct {
	frame
	Page T
}

func render[T any](v *pageVisit, status int, name, title string, content T) error {
	v.frame.Title, v.answered = title, true
	var text bytes.Buffer
	if err := templates().ExecuteTemplate(&text, name, page[T]{v.frame, content}); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	// Caddy's directive templates may stand in front, and would run a client's {{…}}.
	_, err := v.w.Write(bytes.ReplaceAll(text.Bytes(), []byte("{{"), []byte("{&#123;")))
	return err
}
