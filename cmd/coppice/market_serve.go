package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/market/proxy"
)

type marketServe struct {
	*marketCommands
	config                                 proxy.Config
	mapping, price, limit, decay, evaluate string
}

func (m *marketCommands) serveCommand() *cobra.Command {
	s := &marketServe{marketCommands: m}
	cmd := &cobra.Command{
		Use:   "serve SOURCE",
		Short: "Offer tables of a database, and answer the queries that buy them",
		Long: `Offer tables at a price for each answered query, until interrupted. SOURCE is a
PostgreSQL URL or a SQLite file, of which only the tables named are offered, or a folder
of CSV files, which offers them all. PGPASSWORD can hold PostgreSQL's password.
"serving" appears on standard error once buyers can find the offer.`,
		Example: `  coppice market serve postgres://reader@db/chinook --table Customer:LastName,Country --price 20
  coppice market serve shop.db --table Orders --rows "Orders:ShipCountry != 'USA'" --allow lab
  coppice market serve exports/ --mapping names.yaml --price 40 --decay 1 --limit 25`,
		Args: marketArgs,
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd.Context(), args[0]) },
	}
	flags, c := cmd.Flags(), &s.config
	flags.StringArrayVar(&c.Tables, "table", nil, "offer this `TABLE[:COLUMN,...]`; repeat for more")
	flags.StringArrayVar(&c.Rows, "rows", nil, "offer only some rows, as `TABLE:CONDITIONS` in MQL")
	flags.StringVar(&s.mapping, "mapping", "", "a YAML `file` of common names, keys and user words (default mapping.yaml in a folder)")
	flags.StringVar(&s.price, "price", "0", "the `credits` asked for each answered query")
	flags.StringVar(&s.limit, "limit", "", "the least `credits` to settle for, by negotiation or decay")
	flags.StringVar(&s.decay, "decay", "", "lower the price by these `credits` each minute")
	flags.StringVar(&s.evaluate, "evaluate", "", "judge each request with the function of this `name`")
	flags.StringSliceVar(&c.Offer.Allow, "allow", nil, "sell only to `WHO`: NAME, NAME@SITE or *@SITE (default anyone)")
	flags.BoolVar(&c.Offer.Local, "local", false, "sell nothing to other sites")
	flags.BoolVar(&c.Offer.Anonymous, "anonymous", false, "show buyers an alias")
	flags.StringVar(&c.Offer.Name, "name", "", "replace your open offer of this `name` (default from the source and tables)")
	flags.IntVar(&c.Workers, "workers", 4, "how many queries run at once")
	lengthVar(flags, &c.Timeout, "timeout", time.Minute, "the longest that a query may take")
	flags.IntVar(&c.MaxRows, "max-rows", 1_000_000, "refuse a query that has more rows")
	return cmd
}

func (s *marketServe) terms() (string, error) {
	var terms []string
	for _, term := range [][2]string{{"price", s.price}, {"limit", s.limit}, {"decay", s.decay}} {
		if term[1] == "" && term[0] != "price" {
			continue
		}
		amount, err := client.ParseCredits(term[1])
		if err != nil {
			return "", usagef("--%s: %w", term[0], err)
		}
		terms = append(terms, term[0]+" = "+amount.String())
	}
	text := "with " + strings.Join(terms, " and ")
	if s.evaluate != "" {
		text = "using evaluate '" + strings.ReplaceAll(s.evaluate, "'", "''") + "' " + text
	}
	return text, nil
}

func (s *marketServe) run(ctx context.Context, source string) (err error) {
	if min(s.config.Workers, s.config.MaxRows) < 1 || s.config.Timeout <= 0 {
		return usagef("--workers, --timeout and --max-rows must be above zero")
	}
	if s.config.Offer.MQL, err = s.terms(); err != nil {
		return err
	}
	if own := filepath.Join(source, "mapping.yaml"); s.mapping == "" {
		if _, err := os.Stat(own); err == nil {
			s.mapping = own
		}
	}
	if s.mapping != "" {
		if s.config.Mapping, err = proxy.LoadMapping(s.mapping); err != nil {
			return err
		}
	}
	var p *proxy.Proxy
	s.config.Source, s.config.Log = source, slog.New(slog.NewTextHandler(s.env.stderr, nil))
	s.config.Posted = func(task client.MarketTask) { s.announce(task, p.Views()) }
	if p, err = proxy.Open(ctx, s.config); err != nil {
		return err
	}
	defer p.Close()
	c, err := s.env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return p.Serve(ctx, s.seller(ctx, c, p.Name()))
}

// seller trades under the source's name if it has neither a login nor --as, so that a nameless buyer can buy from it.
func (s *marketServe) seller(ctx context.Context, c *client.Client, source string) *client.Market {
	if s.as != "" {
		return c.Market(s.as)
	}
	_, err := c.Market(source).Accounts(ctx, client.MarketList{})
	if _, refused := errors.AsType[*client.Error](err); refused {
		return c.Market("")
	}
	return c.Market(source)
}

func (s *marketServe) announce(task client.MarketTask, views []client.MarketView) {
	if s.env.json {
		_ = s.env.printJSON(task) // The offer stands whether or not anyone reads this.
	}
	names := make([]string, len(views))
	for i, view := range views {
		names[i] = view.Name
	}
	s.env.notef("serving %s at %s a query, as %s (offer %s)", strings.Join(names, ", "), task.Price, task.Owner, task.ID)
	for _, view := range views {
		if view.Undisclosed {
			s.env.notef("%s is empty, or its rows are chosen by a column that is not offered, so it sells only to questions \"using all sellers\"", view.Name)
		}
	}
}
