package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func consoleWatchAView(t *testing.T, tab *consoleTab, n *node) {
	const rows = "[...document.querySelectorAll('#records tbody tr:not(.left)')].map(r => r.dataset.key).join('')"
	tab.visit("views?view=vans")
	tab.shows(".empty", "There is no view named vans")
	succeed(t, "view", "add", "-s", n.url, "vans", "--key", "van", "--delete", "sold == true")
	tab.shows("#live", "No record matches")
	succeed(t, "pub", "-s", n.url, fmt.Sprintf(`[{"van":10,"free":true,"pos":{"lat":51.9,"lon":-8.47},"note":%q},`, consoleMarkup)+
		`{"van":9,"free":true,"pos":{"lat":53.35,"lon":-6.26}},{"van":9007199254740993,"free":false}]`)
	tab.await(rows + ` === "[9][10][9007199254740993]"`)
	tab.paste("#filter-box", "free ==")
	tab.shows("#verdict .problem", "")
	tab.await(rows + ` === ""`)
	tab.paste("#filter-box", "free")
	tab.shows("#live", "2 records match")
	tab.await(`(([a, b]) => a.cx.baseVal.value > b.cx.baseVal.value && a.cy.baseVal.value < b.cy.baseVal.value)(` +
		`["[9]", "[10]"].map(key => document.querySelector("circle[data-key='" + key + "']")))`) // Dublin lies north-east of Cork
	tab.await("!document.querySelector('main img, #made')")

	succeed(t, "pub", "-s", n.url, "--encode", "msgpack", `{"van":9,"free":true,"pos":{"lat":53.27,"lon":-9.05}}`)
	tab.shows("#records td", "-9.05")
	tab.enter("#records tbody tr")
	tab.shows("#record", `"lon":-9.05`)
	tab.shows("#record .badge", "MessagePack")
	tab.await(`(window.left = new Set(), new MutationObserver(() => document.querySelectorAll(".left .badge").forEach(b => left.add(b.textContent)))` +
		`.observe(document.querySelector("#records"), {subtree: true, childList: true}), true)`)
	succeed(t, "pub", "-s", n.url, `[{"van":9,"free":false},{"van":10,"sold":true}]`)
	tab.await(`left.has("no longer matches") && left.has("deleted") && ` + rows + ` === ""`)
	tab.shows("#record", "no longer in the table")

	var fleet []string
	for i := range 600 {
		fleet = append(fleet, fmt.Sprintf(`{"van":%d,"free":true,"pos":{"lat":%.3f,"lon":%.3f}}`, 100+i, 52+float64(i*37%200)/100, -9.5+float64(i*i%311)/100))
	}
	succeed(t, "pub", "-s", n.url, "["+strings.Join(fleet, ",")+"]")
	tab.shows("#live", "600 records match. Only 500 have a row")
	tab.await("document.querySelectorAll('#records tbody tr:not(.left)').length === 500 && document.querySelectorAll('#plot circle').length === 500")
	tab.enter("#records tbody tr:not(.left)")
	tab.photograph("vans")
}

func consoleRedrive(t *testing.T, tab *consoleTab, n *node) {
	c, ctx := n.connect(), testkit.Context(t)
	info, err := c.AddDurable(ctx, client.Durable{Name: "billing", Filter: "total > 0 && $header.Note != '" + consoleMarkup + "'"})
	testkit.Must(t, err)
	order := `{"id":"a7","status":"PAID","total":120}`
	succeed(t, "pub", "-s", n.url, "-H", "Note:x", "--encode", "shop.Order", "["+strings.Repeat(order+",", 20)+strings.Replace(order, "a7", "last", 1)+"]")
	tab.visit("durable")
	tab.shows("td code", consoleMarkup)
	tab.shows("td[data-title=Waiting]", "21")
	tab.shows("td[data-title=Workers]", "none asking")
	tab.photograph("durable")

	worker, err := c.Work(info)
	testkit.Must(t, err)
	defer worker.Close()
	for range 21 {
		delivery, err := worker.Next(ctx)
		testkit.Must(t, err)
		testkit.Must(t, worker.Terminate(ctx, delivery, "declined "+consoleMarkup))
	}
	tab.enter("td a")
	tab.shows("#dead", "21 dead letters")
	tab.shows("#letters b", "declined "+consoleMarkup)
	tab.shows("#letters pre", `"status":"PAID"`)
	tab.await("!document.querySelector('main img, #made')")
	tab.enter("#later")
	tab.shows("#letters pre", `"id":"last"`)

	got := make(chan error, 1)
	go func() {
		_, err := worker.Next(ctx)
		got <- err
	}()
	tab.shows(".tile", "1 asking")
	tab.enter("#redrive")
	tab.shows("#dead", "Send 21 dead letters back")
	tab.photograph("dead-letters")
	tab.enter("#confirm")
	tab.shows("#redriven", "21 dead letters went back")
	tab.shows("#dead", "There are none")
	testkit.Must(t, <-got)

	testkit.Must(t, c.RemoveDurable(ctx, client.DurableName{Name: "billing"}))
	tab.shows(".empty", "billing")
}

func consoleQueue(t *testing.T, tab *consoleTab, n *node) {
	c, ctx := n.connect(), testkit.Context(t)
	succeed(t, "interest", "add", "-s", n.url, "parcels", "weight > 0", "--queue", "--order-by", "street")
	succeed(t, "pub", "-s", n.url, `[{"weight":4,"street":1},{"weight":5},{"weight":80,"street":3}]`)
	tab.visit("durable")
	tab.shows("td[data-title=Workers]", "no takers")
	tab.shows("td[data-title=Waiting]", "3 unwanted")

	taker, err := c.Take(ctx, client.DurableName{Name: "parcels"}, "weight < 10 || note == '"+consoleMarkup+"'")
	testkit.Must(t, err)
	defer taker.Close()
	held, err := taker.Next(ctx)
	testkit.Must(t, err)
	failed, err := taker.Next(ctx)
	testkit.Must(t, err)
	testkit.Must(t, taker.Terminate(ctx, failed, "no street"))
	tab.shows("td[data-title=Workers]", "1 taker")
	tab.enter("td a")
	tab.shows("td[data-title=Filter]", consoleMarkup)
	tab.shows("td[data-title=Holding]", "1")
	tab.shows(".tile", "no taker's filter matches; the oldest came")
	tab.shows("#letters b", "no street")
	tab.await("!document.querySelector('main img, #made')")
	tab.photograph("queue")
	tab.enter("#redrive")
	tab.enter("#confirm")
	again, err := taker.Next(ctx)
	testkit.Must(t, err)
	testkit.Must(t, taker.Ack(ctx, held, again))
	tab.shows("td[data-title=Taken]", "3")
	testkit.Must(t, c.RemoveDurable(ctx, client.DurableName{Name: "parcels"}))
}
