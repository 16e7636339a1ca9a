package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/coppice-mq/coppice/internal/testkit"
)

const consoleMarkup = `<img src=x onerror="document.title=404"><b id=made>`

// The steps share one browser, which is dear to start.
func TestTheConsoleInABrowser(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h")
	tab := openConsole(t, n.http)
	for i, advice := range []string{"One channel so far", "Type a filter", "No durable interests", "This site has no links", "No objects yet", "No tasks"} {
		tab.press(kb.Escape + strconv.Itoa(i+1))
		tab.shows(".empty", advice)
		tab.photograph(fmt.Sprint("empty-", i+1))
	}
	consoleTypeAFilter(t, tab, n)
	consoleMoveAnObject(t, tab, n)

	succeed(t, "interest", "add", "-s", n.url, "late", "note != '"+consoleMarkup+"'")
	succeed(t, "pub", "-s", n.url, `[{"note":"a"},{"note":"b"},{"note":"c"}]`)
	tab.visit("interests")
	tab.shows("td code", consoleMarkup)
	tab.shows("td[data-title=Lag]", "3")
	tab.await("!document.querySelector('main img, #made')")
	tab.await("!document.querySelector('main').textContent.includes('console')") // its interest ended with the filter view
	tab.photograph("durable")

	tab.visit("tree")
	tab.shows(".channel", "coppice.ch")
	succeed(t, "tree", "pin", "-s", n.url, `origin == "SFO"`)
	tab.shows(".channel.pinned", "origin=SFO")
	tab.enter(".channel.pinned")
	tab.shows(".detail", "coppice.ch.origin=SFO.>")
	tab.press(kb.ArrowLeft)
	tab.shows(".detail", "every message")
	tab.enter(".channel.pinned")
	tab.enter("#pin")
	tab.await("!document.querySelector('.channel.pinned')")

	n.kill()
	tab.shows("#trouble", "cannot be reached")
	n.restart()
	tab.await("!document.querySelector('#trouble').textContent")

	consoleLogIn(t, tab)
}

// consoleLogIn visits each view as users with few rights. None may offer what the broker would refuse.
func consoleLogIn(t *testing.T, tab *consoleTab) {
	for login, views := range map[string][]string{
		"checkout:change-me-2": {"needs the subscriber role", "needs the subscriber role", "Nobody has declared", "no links", "Labels, with commas", "No tasks"},
		"dublin:change-me-4":   {"One channel so far", "Type a filter", "Nobody has declared", "no links", "No objects yet", "No tasks"},
	} {
		n := serve(t, "--config", filepath.Join(testkit.Root(t), "configs", "logins.yaml"))
		tab.do(chromedp.Navigate(strings.Replace(n.http, "//", "//"+login+"@", 1)))
		tab.shows("#who", strings.Split(login, ":")[0])
		for i, text := range views {
			tab.press(kb.Escape + strconv.Itoa(i+1))
			tab.shows("main", text)
			tab.await("!document.querySelector('#trouble').textContent && (%t || !document.querySelector('form'))", strings.HasPrefix(login, "checkout"))
		}
	}
}

func consoleTypeAFilter(t *testing.T, tab *consoleTab, n *node) {
	succeed(t, "pub", "-s", n.url, `{"origin":"SFO","delay":5}`)
	tab.press("/")
	tab.shows(".idea", `origin == "SFO"`)
	tab.press("dist")
	tab.shows("#completions", "distance(lat1, lon1, lat2, lon2)")
	tab.press("\b\b\b\bori")
	tab.shows("#completions", "origin")
	tab.photograph("completion")
	tab.press("\t == S")
	tab.shows("#completions", `"SFO"`)
	tab.press(kb.ArrowDown + "\r && delay > ) 30")
	tab.shows("#verdict mark", ")")
	tab.photograph("error")
	tab.press("\b\b\b\b30")
	tab.shows("#snippet", `coppice sub -s `+n.url+` 'origin == "SFO" && delay > 30'`)
	tab.shows("#live", "live")

	match := fmt.Sprintf(`{"origin":"SFO","delay":45,"id":9007199254740993,"html":%q}`, consoleMarkup)
	succeed(t, "pub", "-s", n.url, `[{"origin":"LAX","delay":50},{"origin":"SFO","delay":10},`+match+`]`)
	tab.await("document.querySelector('#matches').textContent === %q", match)
	tab.shows("#live", " 1 matched")
	tab.enter("#matches button")
	tab.shows("#why li li", "true delay > 30")
	tab.await("!document.querySelector('main img, #made') && document.title !== '404'")
	tab.photograph("explained")

	// A binary message is shown as JSON and explained as it is, until its text is edited.
	tab.await("[...document.querySelectorAll('button')].some(b => b.textContent === 'Resume' && !b.click())")
	succeed(t, "pub", "-s", n.url, "--encode", "cbor", "--compress", "gzip", `{"origin":"SFO","delay":46}`)
	tab.shows("#matches", `{"delay":46,"origin":"SFO"}`)
	tab.enter("#matches button")
	tab.shows("#why", "delay is 46")
	tab.await("(p => (p.value = '{\"delay\":7}', p.oninput(), true))(document.querySelector('#payload'))")
	tab.shows("#why", "delay is 7")
}

func consoleMoveAnObject(t *testing.T, tab *consoleTab, n *node) {
	const name = "charts/<b id=made> #1?%.bin"
	content := make([]byte, 1_500_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	source, downloads := filepath.Join(t.TempDir(), "chart.bin"), t.TempDir()
	testkit.Must(t, os.WriteFile(source, content, 0o600))

	tab.visit("objects")
	tab.do(chromedp.SetUploadFiles(chromedp.CSS("#upload-file"), []string{source}))
	tab.await("document.querySelector('#upload-name').value === 'chart.bin'")
	tab.do(chromedp.SetValue(chromedp.CSS("#upload-name"), name), chromedp.SendKeys(chromedp.CSS("#upload-labels"), "example.org/maps\r"))
	tab.shows("#uploaded", "version 1")
	if succeed(t, "object", "get", "-s", n.url, name) != string(content) {
		t.Fatal("the stored object is not the file")
	}
	tab.enter(".labels li li a")
	tab.shows("h2", "example.org/maps")
	tab.shows("#objects b", name)

	_, err := chromedp.Call(tab.ctx, browser.SetDownloadBehavior,
		browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllowAndName, DownloadPath: downloads})
	testkit.Must(t, err)
	tab.enter("#objects a[download]")
	testkit.Eventually(t, "the download to be the file", func() bool {
		files, _ := filepath.Glob(filepath.Join(downloads, "*"))
		if len(files) != 1 || filepath.Ext(files[0]) != "" {
			return false
		}
		got, _ := os.ReadFile(files[0])
		return bytes.Equal(got, content)
	})
}

func TestTheConsoleShowsTheDemo(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	demo := start(t, "demo", "--sites", "--http", address)
	demo.says("console  http://" + address)
	tab := openConsole(t, "http://"+address)
	tab.shows(".channel.wanted", "=")
	tab.shows("#rewrites", "filters")

	for _, view := range [][]string{
		{"tree", ".tile", "publishes"},
		{"filter?q=" + "country+%3D%3D+%22IE%22", "#matches", `"IE"`},
		{"interests", "td", "fleet map"},
		{"sites", ".map .site", "madrid", ".map .feed", "feed", ".map .chain", "chain", "td", "per van"},
		{"objects", "#objects", "lyon-rounds.csv", ".labels", "prices"},
		{"market", "td", "garage@madrid", ".badge", "paid", "td", "planning"},
	} {
		tab.visit(view[0])
		for i := 1; i < len(view); i += 2 {
			tab.shows(view[i], view[i+1])
		}
		for _, look := range []struct {
			name, theme, page string
			width             int64
		}{{"dark", "dark", "rgb(14, 20, 17)", 1280}, {"phone", "light", "rgb(244, 245, 240)", 360}, {"light", "light", "rgb(244, 245, 240)", 1280}} {
			tab.resemble(look.width, look.theme)
			tab.await("getComputedStyle(document.body).backgroundColor === %q && document.documentElement.scrollWidth <= %d", look.page, look.width)
			tab.await("(document.querySelector('.map')?.viewBox.baseVal.width < 600) === %t", view[0] == "sites" && look.width < 600)
			tab.photograph(view[0][:4] + "-" + look.name)
		}
	}

	tab.visit("tree")
	tab.shows("#rewrites .bad", "−") // a branch was pruned
	demo.signal(syscall.SIGINT)
	if code := demo.wait(); code != 0 {
		t.Errorf("the demo ended with status %d", code)
	}
}
