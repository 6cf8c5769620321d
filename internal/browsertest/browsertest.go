// Package browsertest lets a test use pages as a person does, in a headless Chromium that reaches only loopback.
package browsertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Browser is one tab, which ends with its test. That fails if a page throws, or breaks its Content-Security-Policy.
type Browser struct {
	t   *testing.T
	ctx context.Context
}

// Start sends the header with every request, as a proxy that has authenticated the user would.
func Start(t *testing.T, header, value string) *Browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		require.NotEqual(t, "true", os.Getenv("CI"), "Chromium is not installed")
		t.Skip("Chromium is not installed; on Debian its package is chromium")
	}
	ctx, giveUp := context.WithTimeout(context.WithoutCancel(t.Context()), 5*time.Minute)
	ctx, endBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, endTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // A browser that is killed may still write to its folder.
		endTab()
		endBrowser()
		giveUp()
		watching.Wait()
	})
	_, err = chromedp.Call(ctx, network.SetExtraHTTPHeaders, network.SetExtraHTTPHeadersParams{Headers: network.Headers{header: value}})
	require.NoError(t, err)
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			assert.False(t, message.IsException() || message.Source == "security", message.Text)
		}
	})
	return &Browser{t, ctx}
}

// Evaluate returns the value of an expression in the page.
func Evaluate[T any](b *Browser, format string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	require.NoError(b.t, err, args)
	return value
}

func (b *Browser) load(step chromedp.Action[chromedp.Void]) (status int) {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, step)
	require.NoError(b.t, err)
	require.NotNil(b.t, response, "no page was loaded")
	return int(response.Status)
}

// Open returns the status of the page.
func (b *Browser) Open(url string) int {
	b.t.Helper()
	return b.load(chromedp.Navigate(url))
}

// Press activates, by the keyboard, the first button, or link to a page, whose text or label starts so. It returns that page's status.
func (b *Browser) Press(text string) int {
	b.t.Helper()
	b.focus(`[...document.querySelectorAll("a:not([href^='#']), button")].find(e => (e.ariaLabel ?? e.innerText.replace(/\s+/g, " ").trim()).startsWith(%q))`, text)
	return b.load(chromedp.KeyEvent(kb.Enter))
}

func (b *Browser) focus(find, text string) {
	b.t.Helper()
	if !Evaluate[bool](b, `(e => (e?.focus(), e === document.activeElement))(`+find+`)`, text) {
		require.FailNow(b.t, "the keyboard cannot reach it", "%q, in:\n%s", text, b.Text())
	}
}

// Fill gives a value to the field whose label starts so, in any letter case. A checkbox is ticked.
func (b *Browser) Fill(label, value string) {
	b.t.Helper()
	b.focus(`[...document.querySelectorAll("input, select, textarea")].find(e =>
		(e.ariaLabel ?? e.labels?.[0]?.innerText ?? "").trim().toLowerCase().startsWith(%q.toLowerCase()))`, label)
	Evaluate[bool](b, `Object.assign(document.activeElement, {value: %q, checked: true}).checked`, value)
}

// Text is what the page shows, with one space for any run of them.
func (b *Browser) Text() string {
	b.t.Helper()
	return Evaluate[string](b, `document.body.innerText.replace(/\s+/g, " ")`)
}

// Resize sets the width of the window, and whether its user prefers dark pages.
func (b *Browser) Resize(width int64, dark bool) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 800)))
	scheme := &emulation.MediaFeature{Name: "prefers-color-scheme", Value: map[bool]string{true: "dark", false: "light"}[dark]}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{scheme}})
	require.NoError(b.t, err)
}
