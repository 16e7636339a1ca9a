package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// guardedSites have logins and roles. A client that gives no login there is the operator, who is an admin.
var guardedSites = []string{"hub", "east"}

const (
	operatorLogin, tenantLogin = "operator", "tenant"
	faultPassword, passwordEnv = "change-me", "FAULT_RUN_PASSWORD"
	// tenantLeast is the least value that the tenant's login lets it see.
	tenantLeast = 50
)

// siteConfig returns a broker's config but for its links, with more settings for its NATS.
func siteConfig(site string, settings ...string) string {
	config := faultConfig + "site: " + site + "\n"
	if slices.Contains(guardedSites, site) {
		const trader = "{roles: [publisher, subscriber]}"
		var logins []string
		config += "users:\n"
		for _, user := range [][2]string{
			{operatorLogin, "{roles: [admin]}"},
			{tenantLogin, fmt.Sprintf("{roles: [subscriber], filter: value >= %d}", tenantLeast)},
			{history.Buyer, trader},
			{history.Seller, trader},
			{"east", "{roles: [peer]}"},
			{"west", "{roles: [peer]}"},
		} {
			config += fmt.Sprintf("  %s: %s\n", user[0], user[1])
			logins = append(logins, fmt.Sprintf("{user: %s, password: %s}", user[0], faultPassword))
		}
		settings = append(settings, "no_auth_user: "+operatorLogin, "authorization {users: ["+strings.Join(logins, ", ")+"]}")
	}
	return config + "nats: {config: '" + strings.Join(settings, ", ") + "'}\n"
}

// loginAt returns a login, or "" for a site that has none.
func loginAt(site, login string) string {
	if slices.Contains(guardedSites, site) {
		return login
	}
	return ""
}

// logIn does nothing at a site that has no logins.
func logIn(site, login string) nats.Option { return nats.UserInfo(loginAt(site, login), faultPassword) }

// marketOf returns the market of a client that has logged in as a trader, or would have.
func marketOf(c *client.Client, site, trader string) *client.Market {
	if loginAt(site, trader) != "" {
		return c.Market("")
	}
	return c.Market(trader)
}

// startTenants has a bounded login ask each guarded site for every value: live, durably and from the view.
func (r *faultRun) startTenants() {
	ctx := testkit.Context(r.t)
	asked := spell(history.Want{Kinds: wantedKinds})
	allowed := history.Want{Kinds: wantedKinds, Least: tenantLeast}
	for _, site := range guardedSites {
		c := r.connect(site, logIn(site, tenantLogin))
		_, err := r.subscribe(ctx, c, asked, r.enrol(history.Subscriber{Name: "bounded", Bounded: true, Want: allowed}, site))
		testkit.Must(r.t, err)

		s := r.enrol(history.Subscriber{Name: "bounded-worker", Bounded: true, Durable: true, Want: allowed}, site)
		durable, err := c.AddDurable(ctx, workerInterest(durableName(s), asked))
		testkit.Must(r.t, err)
		r.standing.Go(func() { r.work(r.t.Context(), c, durable, s) })

		w := &history.Watch{Name: "bounded-watch@" + site, Site: site, Want: allowed, Bounded: true, Began: time.Now()}
		_, err = c.Watch(ctx, faultView, asked, client.OnEvent(r.enrolWatch(w)))
		testkit.Must(r.t, err)
	}
}
