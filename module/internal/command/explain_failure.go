package command

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"github.com/caddy-retry/caddy-retry/internal/media"
	"github.com/caddy-retry/caddy-retry/module/config"
	"github.com/caddy-retry/caddy-retry/policy"
)

// failureFlags make up a failure.
type failureFlags struct {
	method, path, upstream string
	requestHeader, header  []string
	status                 int
	body, message, kind    string
	beforeContent          bool
}

func (f *failureFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.method, "method", http.MethodGet, "Method of the request")
	flags.StringVar(&f.path, "path", "/", "Path and query of the request")
	flags.StringVar(&f.upstream, "upstream", "", "Host and port of the upstream")
	flags.StringArrayVar(&f.requestHeader, "request-header", nil, "Request header as 'Name: value'; may repeat")
	flags.IntVar(&f.status, "status", 0, "Status of the response")
	flags.StringArrayVar(&f.header, "header", nil, "Response header as 'Name: value'; may repeat")
	flags.StringVar(&f.body, "body", "", "Body of the response")
	flags.StringVar(&f.message, "error", "", "Text of a transport error, in place of a response")
	flags.StringVar(&f.kind, "error-kind", "", "Kind of that error (default: other)")
	flags.BoolVar(&f.beforeContent, "before-content", false, "That error ends an event stream before its first content")
}

func (f *failureFlags) build() (*policy.Failure, error) {
	req, err := f.request()
	if err != nil {
		return nil, err
	}
	failure := &policy.Failure{Request: req, Upstream: f.upstream}
	switch isError := f.message != "" || f.kind != ""; {
	case isError && (f.status != 0 || f.header != nil || f.body != ""):
		return nil, errors.New("a failure is a response (--status, --header, --body) or an error (--error, --error-kind), not both")
	case f.beforeContent && !isError:
		return nil, errors.New("--before-content goes with --error-kind truncated or timeout; give a stream's events as --body")
	case isError:
		kinds, err := policy.ParseKinds(cmp.Or(f.kind, string(policy.KindOther)))
		if len(kinds) != 1 {
			return nil, fmt.Errorf("--error-kind: %w", cmp.Or(err, errors.New("want one kind, such as reset")))
		}
		failure.Kind, failure.Err = kinds[0], errors.New(cmp.Or(f.message, f.kind))
		failure.Unprocessed = slices.Contains(
			[]policy.Kind{policy.KindRefused, policy.KindDNS, policy.KindTLS, policy.KindCertificate}, failure.Kind)
		return failure, nil
	case f.status < 200 || f.status > 599:
		return nil, errors.New("give a --status from 200 to 599, or an --error or --error-kind")
	}
	header, err := parseHeader("--header", f.header)
	failure.Kind, failure.Response = policy.KindStatus, &http.Response{StatusCode: f.status, Header: header}
	return failure, err
}

// showBody lets rules see the body as the transport would. It reports false for a stream that is handed on with nothing to judge.
func (f *failureFlags) showBody(failure *policy.Failure, set *policy.Set, values *config.Values) bool {
	res, body, limit := failure.Response, strings.NewReader(f.body), cmp.Or(values.InspectLimit, policy.DefaultInspectLimit)
	switch {
	case res == nil:
		failure.BeforeContent = f.beforeContent && values.Stream.On
	case values.Stream.On && res.StatusCode < http.StatusMultipleChoices && media.IsEventStream(res.Header):
		return set.AwaitContent(failure, body, limit)
	default:
		failure.Inspect(body, limit)
	}
	return true
}

func (f *failureFlags) request() (*http.Request, error) {
	if !httpguts.ValidHeaderFieldName(f.method) {
		return nil, fmt.Errorf("--method: %q is not a method", f.method)
	}
	target, err := url.ParseRequestURI(f.path)
	if err != nil {
		return nil, fmt.Errorf("--path: %q is not accepted; want a path such as /v1/items?page=2", f.path)
	}
	header, err := parseHeader("--request-header", f.requestHeader)
	return &http.Request{Method: strings.ToUpper(f.method), URL: target, Host: header.Get("Host"), Header: header}, err
}

func parseHeader(flag string, lines []string) (http.Header, error) {
	header := http.Header{}
	for _, line := range lines {
		name, value, ok := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if !ok || !httpguts.ValidHeaderFieldName(name) {
			return header, fmt.Errorf("%s: %q is not accepted; want 'Name: value'", flag, line)
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return header, nil
}
