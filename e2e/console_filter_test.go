package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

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
	tab.click("#pause", "Resume", 1)
	succeed(t, "pub", "-s", n.url, "--encode", "cbor", "--compress", "gzip", `{"origin":"SFO","delay":46}`)
	tab.shows("#matches", `{"delay":46,"origin":"SFO"}CBOR in gzip`)
	tab.enter("#matches button")
	tab.shows("#why", "delay is 46")
	tab.await("(p => (p.focus(), p.setSelectionRange(9, 11), true))(document.querySelector('#payload'))")
	tab.press("7")
	tab.shows("#why", "delay is 7")
}

func consoleExplain(t *testing.T, tab *consoleTab, n *node) {
	const verdict = "#why > ul > li > .badge"
	tab.visit(`filter?q=$header.Kind == "late"`)
	tab.shows("#live", "live")
	succeed(t, "pub", "-s", n.url, "-H", "Kind:late", `{"n":1}`)
	tab.enter("#matches button")
	tab.shows(verdict, "true")

	// Another message does not inherit the match's headers, and can be given its own.
	tab.paste("#payload", `{"n":2}`)
	tab.shows(verdict, "unknown")
	tab.paste("#headers", "Kind late")
	tab.shows("#why", "is not a header")
	tab.paste("#headers", "Kind: early")
	tab.shows(verdict, "false")
	tab.paste("#filter-box", "n > ")
	tab.shows("#verdict .problem", "")
	tab.await("!document.querySelector('#why').textContent")

	tab.paste("#filter-box", "n > 2")
	tab.shows("#live", "live 0 matched")
	succeed(t, "pub", "-s", n.url, fmt.Sprintf(`{"n":3,"text":%q}`, strings.Repeat("x", 20_000)))
	tab.enter("#matches button")
	tab.shows("#why", "too large")
	tab.paste("#filter-box", "n > 1")
	tab.shows("#snippet", "n > 1")
	tab.shows("#why", "too large")
}

func consoleComplete(t *testing.T, tab *consoleTab, n *node) {
	var gates []string
	for i := range 12 {
		gates = append(gates, fmt.Sprintf(`{"gate":"G%d%c"}`, i, 'a'+i))
	}
	succeed(t, "pub", "-s", n.url, "["+strings.Join(gates, ",")+"]")
	tab.visit("filter")
	tab.await(`(b => (b.value = "gate == ", b.oninput(), document.querySelectorAll("#completions code").length === 12))(document.querySelector("#filter-box"))`)

	for _, c := range []struct{ before, typed, after, want string }{
		{`gate == "`, "G11", `"`, `gate == "G11l"`},
		{`gate == '`, "G11", `old' || n > 1`, `gate == "G11l" || n > 1`},
		{`gate == `, `"G11`, ` || origin == "SFO"`, `gate == "G11l" || origin == "SFO"`},
		{`gate in ["G0a", "`, "G11", `"]`, `gate in ["G0a", "G11l"]`},
		{``, "ga", `te > 1`, `gate > 1`},
		{``, "uppe", `r(gate)`, `upper(gate)`},
	} {
		tab.paste("#filter-box", c.before+c.after)
		tab.await("(b => (b.setSelectionRange(%d, %[1]d), true))(document.querySelector('#filter-box'))", len(c.before))
		tab.press(c.typed + "\t")
		tab.await("document.querySelector('#filter-box').value === %q", c.want)
	}
}
