package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

const consoleMarkup = `<img src=x onerror="document.title=404"><b id=made>`

// The steps share one browser, which is dear to start.
func TestTheConsoleInABrowser(t *testing.T) {
	t.Parallel()
	n := serve(t, "--retain", "1h", "--site", "home", "--proto", filepath.Join(testkit.Root(t), "examples", "shop.proto"),
		"--config", configFile(t, "{sites: {timeout: 90s, patience: 90s}, market: {lease: 1h, grace: 1h}}"))
	tab := openConsole(t, n.http)
	for _, step := range []struct {
		name string
		run  func(*testing.T, *consoleTab, *node)
	}{
		{"empty pages", consoleBeginEmpty}, {"filter", consoleTypeAFilter}, {"explanation", consoleExplain}, {"completion", consoleComplete},
		{"views", consoleWatchAView}, {"durable", consoleRedrive}, {"queue", consoleQueue},
		{"interests", consoleListInterests}, {"objects", consoleMoveAnObject},
		{"market", consoleKeepWhatIsOpen}, {"tree", consolePin}, {"outage", consoleOutlastAnOutage}, {"sites", consoleLoseALink},
		{"logins", consoleSignIn},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, &consoleTab{t, tab.ctx}, n) }) {
			return
		}
	}
}

func consoleBeginEmpty(t *testing.T, tab *consoleTab, _ *node) {
	for i, advice := range []string{
		"One channel so far", "Type a filter", "No views yet", "Nobody has declared", "No durable interests", "This site has no links", "No objects yet", "No open offers",
	} {
		tab.press(kb.Escape + strconv.Itoa(i+1))
		tab.shows(".empty", advice)
		tab.photograph(fmt.Sprint("empty-", i+1))
		for _, command := range tab.texts(".empty code") {
			if strings.HasPrefix(command, "coppice ") && consoleShell(t, command+" --help").wait() != 0 {
				t.Errorf("there is no such command as %s", command)
			}
		}
	}
	tab.await(`(import("./console/lib/format.js").then(m => window.format = m), window.format)`)
	tab.await(`[0, 0.02, 0.004, 1.26, 512].map(format.rate).join(" ") + format.percent(0.003) === "0/s 0.02/s 0.004/s 1.3/s 512/s0.3%%"`)
	tab.await(`(r => [5, 6, 6].map(n => r.read([["k", n]]).get("k"))[2] > 0)(new format.Rates())`)
}

// consoleShell starts a command as a user would paste it.
func consoleShell(t *testing.T, command string, variables ...string) *process {
	t.Helper()
	cmd := exec.Command(testkit.Tool(t, "sh"), "-c", "exec "+command)
	cmd.Env = append(os.Environ(), append(variables, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+t.TempDir())...)
	return startCommand(t, cmd)
}

func consolePin(t *testing.T, tab *consoleTab, n *node) {
	tab.visit("tree")
	tab.shows(".channel", "coppice.ch")
	succeed(t, "tree", "pin", "-s", n.url, `origin == "SFO"`)
	tab.shows(".channel.pinned", "origin=SFO")
	tab.enter(".channel.pinned")
	tab.shows(".detail", "coppice.ch.origin=SFO.>")
	tab.press(kb.ArrowLeft)
	tab.shows(".detail", "every message")
	tab.enter(".channel.pinned")
	tab.await(`(window.sent = 0, window.plainFetch ??= fetch, window.fetch = (url, init) => (sent += /tree.(un)?pin$/.test(url), plainFetch(url, init)))`)
	tab.await(`[1, 1, 2].every(detail => document.querySelector("#pin").dispatchEvent(new MouseEvent("click", {detail})))`)
	tab.await("!document.querySelector('.channel.pinned')")
	tab.await("sent === 1 && !document.querySelector('.detail .problem')")
}

func consoleOutlastAnOutage(_ *testing.T, tab *consoleTab, n *node) {
	tab.visit("views?view=vans")
	tab.shows("#live", "records match")
	n.signal(syscall.SIGSTOP)
	tab.shows("#trouble", "does not answer")
	tab.shows("#live", "reconnecting")
	tab.await("document.querySelector('main.stale #records.stale')")
	tab.photograph("stale")
	n.signal(syscall.SIGCONT)
	tab.shows("#live", "records match")
	tab.await("!document.querySelector('.stale')")

	tab.visit("filter")
	n.kill()
	tab.shows("#trouble", "cannot be reached")
	tab.paste("#filter-box", "delay > 1")
	tab.shows("#verdict", "Not checked yet")
	n.restart()
	tab.shows("#live", "live 0 matched")
	tab.await("!document.querySelector('#trouble').textContent")
}

func consoleLoseALink(t *testing.T, tab *consoleTab, n *node) {
	far := serve(t, "--site", "far", "--peer", n.url, "--config", configFile(t, `sites: {timeout: 90s, patience: 90s, offers: [{filter: "free == true"}]}`))
	sitesReach(far, 1)
	sitesReach(n, 1)
	tab.visit("filter?q=delay>2")
	tab.click("#everywhere", "", 1)
	tab.shows("#reach .warning", "site far: ")
	tab.shows("#live", "this site only")
	tab.photograph("refused")
	tab.paste("#filter-box", "free == true")
	tab.shows("#reach", "From this site and far")

	start(t, "sub", "-s", far.url, "free == true", "--rate", "5").says("subscribed")
	tab.visit("sites")
	tab.shows("td", "thinned")
	tab.shows(".map .feed", "feed")
	far.kill()
	tab.shows(".map .down", "stalled")
	tab.shows("td", "link down")
	tab.await("!document.querySelector('.map .feed')")
	tab.photograph("link-down")
}

func consoleListInterests(t *testing.T, tab *consoleTab, n *node) {
	c, err := client.Connect(n.url)
	testkit.Must(t, err)
	defer c.Close()
	var subs []*client.Subscription
	for i := range 60 {
		sub, err := c.Subscribe(testkit.Context(t), fmt.Sprint("paged == ", i))
		testkit.Must(t, err)
		subs = append(subs, sub)
	}
	tab.visit("interests")
	tab.click(".pager button", "Next", 1)
	tab.shows(".pager", "51 to ")
	tab.lacks("main", "console") // its interests ended with their pages
	for _, sub := range subs[1:] {
		sub.Close()
	}
	tab.await("!document.querySelector('.pager, .empty')")
	tab.shows("td code", "paged == 0")

	stuck, err := net.Dial("tcp", strings.TrimPrefix(n.url, "nats://"))
	testkit.Must(t, err)
	defer stuck.Close()
	fmt.Fprint(stuck, `CONNECT {"name":"reports","verbose":false}`+"\r\nSUB flood 1\r\nPING\r\n")
	for lines := bufio.NewScanner(stuck); lines.Scan() && lines.Text() != "PONG"; {
		continue
	}
	flood, err := nats.Connect(n.url)
	testkit.Must(t, err)
	defer flood.Close()
	for payload, i := make([]byte, 1<<20), 0; i < 90; i++ {
		testkit.Must(t, flood.Publish("flood", payload))
	}
	tab.shows("td[data-title=Client]", "reports connection ")
	tab.shows("td[data-title=Address]", stuck.LocalAddr().String())
	tab.photograph("cut-off")
}

func consoleKeepWhatIsOpen(t *testing.T, tab *consoleTab, n *node) {
	c, ctx := n.connect(), testkit.Context(t)
	post := func(as, mql string, views ...client.MarketView) client.MarketTask {
		task, err := c.Market(as).Post(ctx, client.MarketPost{MQL: mql, Views: views})
		testkit.Must(t, err)
		return task
	}
	for _, buyer := range []string{"first", "later"} {
		_, err := c.Market("").Fund(ctx, buyer, 100_000)
		testkit.Must(t, err)
	}
	post("seller", "with price = 5", client.MarketView{Name: "t", Key: []string{"id"}, Columns: []client.MarketColumn{{Name: "id"}, {Name: "city"}}})
	post("first", "Get city with price = 1")
	post("first", "Get city with price = 9")
	for i := range 13 {
		post("later", fmt.Sprintf("Get city where id = %d with price = 9", i))
	}
	tab.visit("market")
	tab.shows("td code", "Get city with price = 1")
	tab.await("document.querySelectorAll('td[data-title=Buyer]').length === 14")
	tab.shows("td[data-title=Buyer]", "first")
}

func consoleMoveAnObject(t *testing.T, tab *consoleTab, n *node) {
	const name = "charts/<b id=made> #1?%.bin"
	content := make([]byte, 1_500_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	source := filepath.Join(t.TempDir(), "chart.bin")
	testkit.Must(t, os.WriteFile(source, content, 0o600))

	tab.visit("objects")
	tab.do(chromedp.SetUploadFiles(chromedp.CSS("#upload-file"), []string{source}))
	tab.await("document.querySelector('#upload-name').value === 'chart.bin'")
	tab.do(chromedp.SetValue(chromedp.CSS("#upload-name"), name), chromedp.SendKeys(chromedp.CSS("#upload-labels"), "example.org/maps\r"))
	tab.shows("#uploaded", "version 1")
	if succeed(t, "object", "get", "-s", n.url, name) != string(content) {
		t.Fatal("the stored object is not the file")
	}
	tab.do(chromedp.SetUploadFiles(chromedp.CSS("#upload-file"), []string{configFile(t, "other")}))
	tab.paste("#upload-name", name)
	tab.press("\r")
	tab.shows("#uploaded", "has an object named "+name)
	tab.photograph("replace")
	if succeed(t, "object", "get", "-s", n.url, name) != string(content) {
		t.Fatal("the object was replaced unasked")
	}
	tab.enter("#replace")
	tab.shows("#uploaded", "version 2")
	content = []byte("other")

	tab.visit("objects?after=zzz")
	tab.shows("#objects b", name)
	tab.enter(".labels li li a")
	tab.shows("h2", "example.org/maps")
	tab.shows("#objects b", name)
	consoleDownload(t, tab, content)
}

func consoleDownload(t *testing.T, tab *consoleTab, content []byte) {
	downloads := t.TempDir()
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
	tab.await(`/[1-9]/.test(document.querySelector(".tile strong").textContent)`)

	for _, page := range [][]string{
		{"tree", ".tile", "publishes"},
		{"filter?q=" + "country+%3D%3D+%22IE%22", "#matches", `"IE"`},
		{"views?q=hours<=2", "#live", "records match", "#records th", "weight"},
		{"interests", "td", "fleet map"},
		{"sites", ".map .site", "madrid", ".map .feed", "feed", ".map .chain", "chain", "td", "per van"},
		{"objects", "#objects", "lyon-rounds.csv", ".labels", "prices"},
		{"market", "td", "garage@madrid", ".badge", "paid", "td", "planning"},
	} {
		tab.visit(page[0])
		for i := 1; i < len(page); i += 2 {
			tab.shows(page[i], page[i+1])
		}
		for _, look := range []struct {
			name, theme, colour string
			width               int64
		}{{"dark", "dark", "rgb(14, 20, 17)", 1280}, {"phone", "light", "rgb(244, 245, 240)", 360}, {"light", "light", "rgb(244, 245, 240)", 1280}} {
			tab.resemble(look.width, look.theme)
			tab.await("getComputedStyle(document.body).backgroundColor === %q && document.documentElement.scrollWidth <= %d", look.colour, look.width)
			tab.await("(document.querySelector('.map')?.viewBox.baseVal.width < 600) === %t", page[0] == "sites" && look.width < 600)
			tab.photograph(page[0][:4] + "-" + look.name)
		}
	}

	tab.visit("tree")
	tab.shows("#rewrites .bad", "−") // a branch was pruned
	demo.signal(syscall.SIGINT)
	if code := demo.wait(); code != 0 {
		t.Errorf("the demo ended with status %d", code)
	}
}
