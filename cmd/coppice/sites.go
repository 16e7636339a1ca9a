package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

func init() { registerStatus(wire.SitesSection, printSites) }

func newAgreementCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "agreement COMMITMENT",
		Short:   "Export a commitment between sites as a WS-Agreement document",
		Example: "  coppice status agreement cork-1 > feed.xml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := env.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer c.Close()
			document, err := operator.Agreement(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			if env.json {
				return env.printJSON(wire.Agreement{Document: document})
			}
			_, err = io.WriteString(env.stdout, document)
			return err
		},
	}
}

func printSites(env *environment, s wire.SitesStatus) error {
	for _, section := range []func(*environment, wire.SitesStatus) error{printLinks, printBoundary, printPaths, printCommitments, printPeers} {
		if err := section(env, s); err != nil {
			return err
		}
	}
	return nil
}

func printLinks(env *environment, s wire.SitesStatus) error {
	if len(s.Links) == 0 {
		return nil
	}
	env.printf("Links\n")
	t := env.newTable("PEER", "DIALS", "COST", "CAP", "BYTES SENT", "RECEIVED", "DROPS", "STATE")
	for _, link := range s.Links {
		state, cost, limit := "down: "+cmp.Or(link.Reason, "dialling"), "-", "-"
		if link.Up {
			state, cost = "up", fmt.Sprintf("%.0f ms", link.CostMS)
		}
		if link.Cap > 0 {
			limit = wire.Size(link.Cap).String() + "/s"
		}
		t.row(cmp.Or(link.Site, "?"), cmp.Or(link.URL, "-"), cost, limit, link.BytesSent, link.BytesReceived, link.Drops, state)
	}
	return t.flush()
}

func printBoundary(env *environment, s wire.SitesStatus) error {
	if len(s.Boundary) == 0 {
		return nil
	}
	env.printf("\nWhat each site may have\n")
	t := env.newTable("SITE", "EVENTS", "OPEN", "CREDIT", "OWES")
	for _, b := range s.Boundary {
		credit := "-"
		if b.Credit != nil {
			credit = fmt.Sprintf("%.2f", *b.Credit)
		}
		t.row(b.Site, cmp.Or(clip(b.See, 50), "all"), cmp.Or(strings.Join(b.Open, ", "), "nothing else"), credit, fmt.Sprintf("%.2f", b.Owes))
	}
	return t.flush()
}

func printPaths(env *environment, s wire.SitesStatus) error {
	if len(s.Paths) == 0 {
		return nil
	}
	env.printf("\nPaths\n")
	t := env.newTable("TO", "COST", "PATH")
	for _, path := range s.Paths {
		t.row(path.Site, fmt.Sprintf("%.0f ms", path.CostMS), strings.Join(path.Path, " > "))
	}
	return t.flush()
}

func printCommitments(env *environment, s wire.SitesStatus) error {
	if len(s.Commitments) == 0 {
		return nil
	}
	env.printf("\nCommitments: %d given, %d held", s.Given, s.Held)
	if len(s.Commitments) < s.Given+s.Held {
		env.printf(", of which the %d most shared", len(s.Commitments))
	}
	env.printf("\n")
	t := env.newTable("ID", "PATH", "FEED", "DELAY", "PRICE", "BREACHES", "FILTER", "SHARED BY")
	for _, c := range s.Commitments {
		feed, sharers := c.Kind, strings.Join(c.SharedBy, ", ")
		if c.Terms.Rate > 0 {
			feed = strings.TrimSuffix(fmt.Sprintf("%.6g/s per %s", c.Terms.Rate, strings.Join(c.Per, ", ")), " per ")
		}
		if more := c.Sharers - len(c.SharedBy); more > 0 {
			sharers += fmt.Sprintf(" and %d more", more)
		}
		if !c.Lapses.IsZero() {
			sharers = fmt.Sprint("cut off; lapses in ", max(0, time.Until(c.Lapses)).Round(time.Second))
		}
		price := fmt.Sprintf("%.6g", c.Terms.Price)
		if c.PaidWith != "" {
			price = "with " + c.PaidWith
		}
		t.row(c.ID, strings.Join(c.Path, " > "), feed, c.Terms.Delay, price, c.Breaches, clip(c.Filter, 50), cmp.Or(sharers, "-"))
	}
	return t.flush()
}

func printPeers(env *environment, s wire.SitesStatus) error {
	if s.DurableGaps > 0 {
		env.printf("\nDurable interests have had %s in other sites' messages; the log has the reasons\n", countOf(int(s.DurableGaps), "gap"))
	}
	if len(s.Peers) == 0 {
		return nil
	}
	env.printf("\nFeeds\n")
	t := env.newTable("PEER", "SENT", "RECEIVED", "LATE", "LOST", "OVER RATE", "EARNED", "SPENT")
	for _, p := range s.Peers {
		t.row(p.Site, p.MessagesSent, p.MessagesReceived, p.Late, p.Lost, p.Excess, fmt.Sprintf("%.2f", p.Earned), fmt.Sprintf("%.2f", p.Spent))
	}
	return t.flush()
}
