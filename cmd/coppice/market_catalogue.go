package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
)

func (m *marketCommands) catalogueCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "catalogue [NAME]",
		Aliases: []string{"catalog"},
		Short:   "List the items on offer at every linked site, and the definitions",
		Example: `  coppice market catalogue
  coppice market catalogue LastName`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			found, err := market.Catalogue(ctx, marketOptional(args, 0))
			if err != nil {
				return err
			}
			m.noteSilent(found.Silent)
			if found.More {
				m.env.notef("there is more; name an item or a table")
			}
			if m.env.json {
				return m.env.printJSON(found)
			}
			return printMarketCatalogue(m.env, found)
		}),
	}
}

func printMarketCatalogue(env *environment, found client.MarketCatalogue) error {
	if len(found.Items) == 0 {
		env.notef("no such item is on offer; `coppice market serve` offers a database")
	} else {
		table := env.newTable("ITEM", "ENTITY", "TYPE", "KEY", "SITE", "SELLER", "PRICE", "APPLICATION", "ROWS")
		for _, item := range found.Items {
			key := item.References
			if item.Key {
				key = strings.TrimSpace("key " + key)
			}
			rows := "all"
			if item.Part {
				rows = marketPart(item.Rows)
			}
			table.row(item.Item, item.Entity, item.Type, key, item.Site, item.Seller, item.Price, strings.Trim(item.Application+"/"+item.Subject, "/"), rows)
		}
		if err := table.flush(); err != nil {
			return err
		}
	}
	if len(found.Entries) == 0 {
		return nil
	}
	env.printf("\n")
	table := env.newTable("KIND", "NAME", "CLASS", "VALUE", "OWNER")
	for _, e := range found.Entries {
		owner, value := cmp.Or(e.Owner, "everyone"), e.Value
		if e.Pending {
			owner += " (pending)"
		}
		if len(e.Items) > 0 {
			value += " beside " + strings.Join(e.Items, ", ")
		}
		table.row(e.Kind, e.Name, e.Class, value, owner)
	}
	return table.flush()
}

func marketEntry(args []string) client.MarketEntry {
	return client.MarketEntry{Kind: args[0], Name: args[1], Value: marketOptional(args, 2)}
}

func (m *marketCommands) defineCommand() *cobra.Command {
	var class string
	var beside []string
	cmd := &cobra.Command{
		Use:   "define KIND NAME VALUE",
		Short: "Add a word, rename, case, template, function or policy",
		Long: `Add to the catalogue. Open tasks follow at once.

  word      NAME means an item, or whatever --class says
  rename    NAME is the new name of the item VALUE
  case      the ambiguous word NAME means VALUE, --beside these items
  template  MQL with {placeholders}, for --template
  function  an expression that scores a fit, for "using evaluate NAME"
  policy    an expression that bars the pairs of which it is true

Expressions may use buyer, seller, bid, ceiling, ask, loan, backlog, step and items.
What an admin defines holds for everyone. Anyone else's templates and functions are its
own, and its other entries wait for "accept".`,
		Example: `  coppice market define word surname LastName
  coppice market define word brazilian "Country = 'Brazil'" --class value
  coppice market define function generous "ask <= bid * 1.5"
  coppice market define policy rivals "buyer == 'lab' && seller == 'shop'"`,
		Args: marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			entry := marketEntry(args)
			entry.Class, entry.Items = class, beside
			entry, err := market.Define(ctx, entry)
			switch {
			case err != nil:
				return err
			case m.env.json:
				return m.env.printJSON(entry)
			case entry.Pending:
				m.env.notef("submitted; it holds once an admin runs `coppice market accept`")
			default:
				m.env.notef("defined")
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&class, "class", "", "what a word means: `item` (the default), entity, subject, application, value or operator")
	cmd.Flags().StringSliceVar(&beside, "beside", nil, "the `items` of the query that a case settled")
	return cmd
}

func (m *marketCommands) undefineCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "undefine KIND NAME [VALUE]",
		Short:   "Remove a definition",
		Example: "  coppice market undefine policy rivals",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			return market.Undefine(ctx, marketEntry(args))
		}),
	}
}

func (m *marketCommands) acceptCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "accept KIND NAME [VALUE]",
		Short:   "Put in force a definition that someone submitted (admins only)",
		Example: "  coppice market accept word surname",
		Args:    marketArgs,
		RunE: m.trading(func(ctx context.Context, market *client.Market, args []string) error {
			return market.Accept(ctx, marketEntry(args))
		}),
	}
}
