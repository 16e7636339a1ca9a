package e2e

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// A consoleTab is a real Chromium that shows a broker's console.
type consoleTab struct {
	t   *testing.T
	ctx context.Context
}

// openConsole starts a browser. The test fails if the page throws, breaks its content policy, or loads from elsewhere.
func openConsole(t *testing.T, address string) *consoleTab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testkit.Tool(t, "chromium")),
		chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(testkit.Patience), chromedp.WindowSize(1280, 800))
	limit, stop := context.WithTimeout(context.Background(), 5*testkit.Patience)
	allocator, free := chromedp.NewExecAllocator(limit, options...)
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))

	var mu sync.Mutex
	var faults []string
	listen := func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" {
				faults = append(faults, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if target, err := url.Parse(e.Request.URL); err != nil || target.Hostname() != "127.0.0.1" {
				faults = append(faults, "it loaded "+e.Request.URL)
			}
		}
	}
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // lets Chromium remove its own files; what follows kills it otherwise
		closeTab()
		free()
		stop()
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			t.Errorf("the page went wrong: %s", fault)
		}
	})
	tab := &consoleTab{t, ctx}
	testkit.Must(t, chromedp.Listen(ctx, listen))
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	testkit.Must(t, err)
	tab.do(chromedp.Navigate(address))
	tab.shows("nav", "Tree")
	return tab
}

func (c *consoleTab) do(actions ...chromedp.Action[chromedp.Void]) {
	c.t.Helper()
	testkit.Must(c.t, chromedp.Do(c.ctx, actions...))
}

// press types on the keyboard, into whatever has the focus.
func (c *consoleTab) press(keys string) {
	c.t.Helper()
	for _, key := range keys {
		// chromedp.KeyEvent sends the character by itself, so a page could not prevent it as it can with a real keyboard.
		events := kb.Encode(key)
		down, up := *events[0], *events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []input.DispatchKeyEventParams{down, up} {
			_, err := chromedp.Call(c.ctx, input.DispatchKeyEvent, event)
			testkit.Must(c.t, err)
		}
	}
}

// await waits until a JavaScript expression is true.
func (c *consoleTab) await(format string, args ...any) {
	c.t.Helper()
	condition, met := fmt.Sprintf(format, args...), false
	defer func() {
		if !met {
			text, _ := chromedp.Run(c.ctx, chromedp.Evaluate[string]("document.body.innerText")) // only to explain the failure
			c.t.Logf("the page says:\n%s", text)
		}
	}()
	testkit.Eventually(c.t, condition, func() bool {
		var err error
		met, err = chromedp.Run(c.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		testkit.Must(c.t, err)
		return met
	})
}

// shows waits until an element's text holds the given one.
func (c *consoleTab) shows(selector, text string) {
	c.t.Helper()
	c.await("[...document.querySelectorAll(%q)].some(e => e.textContent.includes(%q))", selector, text)
}

// enter puts the focus on an element, once there is one, and presses Enter.
func (c *consoleTab) enter(selector string) {
	c.t.Helper()
	c.await("(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))", selector)
	c.press("\r")
}

// lacks waits until no element's text holds the given one.
func (c *consoleTab) lacks(selector, text string) {
	c.t.Helper()
	c.await("![...document.querySelectorAll(%q)].some(e => e.textContent.includes(%q))", selector, text)
}

// texts returns the text of each element.
func (c *consoleTab) texts(selector string) []string {
	c.t.Helper()
	all, err := chromedp.Run(c.ctx, chromedp.Evaluate[[]string](fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent)", selector)))
	testkit.Must(c.t, err)
	return all
}

// paste puts text in the place of all that a box holds.
func (c *consoleTab) paste(selector, text string) {
	c.t.Helper()
	c.await("(e => (e?.focus(), e?.select(), e === document.activeElement))(document.querySelector(%q))", selector)
	_, err := chromedp.Call(c.ctx, input.InsertText, input.InsertTextParams{Text: text})
	testkit.Must(c.t, err)
}

// click clicks the element with a text, as the nth click of a run.
func (c *consoleTab) click(selector, text string, nth int) {
	c.t.Helper()
	c.await("[...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q))?.dispatchEvent(new MouseEvent('click', {bubbles: true, detail: %d}))",
		selector, text, nth)
}

func (c *consoleTab) visit(page string) {
	c.t.Helper()
	c.await("(location.hash = %q, true)", page)
	c.await("document.querySelector('nav [aria-current]')?.hash === %q", "#"+strings.Split(page, "?")[0])
}

// resemble has the browser pass for one of a given width and colour scheme, in which nothing moves.
func (c *consoleTab) resemble(width int64, scheme string) {
	c.t.Helper()
	c.do(chromedp.EmulateViewport(width, 800))
	_, err := chromedp.Call(c.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}})
	testkit.Must(c.t, err)
}

// photograph saves the page in the folder that COPPICE_SCREENSHOTS names, if it names one.
func (c *consoleTab) photograph(name string) {
	c.t.Helper()
	if folder := os.Getenv("COPPICE_SCREENSHOTS"); folder != "" {
		c.await("document.getAnimations().every(a => a.animationName)")
		picture, err := chromedp.Run(c.ctx, chromedp.FullScreenshot(100))
		testkit.Must(c.t, err)
		testkit.Must(c.t, os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o644))
	}
}
