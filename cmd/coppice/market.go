package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/wire"
)

func init() {
	register(newMarketCommand)
	registerStatus("market", printMarketStatus)
}

// marketCommands is what the market's commands share.
type marketCommands struct {
	env *environment
	as  string
}

func newMarketCommand(env *environment) *cobra.Command {
	m := &marketCommands{env: env}
	cmd := &cobra.Command{
		Use:   "market",
		Short: "Sell answers from a database, and buy them",
		Long: `Ask a question, and the databases that choose to answer bid for it. A seller offers
tables at a price for each answered query. A buyer pays once the rows are stored.`,
		Example: `  coppice market serve shop.db --table Customer --price 20 --as shop
  coppice market fund lab 100
  coppice market ask "Get LastName where Country = 'Brazil' with price = 30" --as lab`,
	}
	cmd.PersistentFlags().StringVar(&m.as, "as", "", "trade under this `name`; only where the broker has no logins")
	cmd.AddCommand(
		m.serveCommand(), m.askCommand(), m.postCommand(), m.resultCommand(), m.reviseCommand(), m.cancelCommand(),
		m.tasksCommand(), m.dealsCommand(), m.jobsCommand(), m.deliverCommand(),
		m.fundCommand(), m.balanceCommand(), m.statsCommand(), m.logCommand(),
		m.catalogueCommand(), m.defineCommand(), m.undefineCommand(), m.acceptCommand(),
	)
	return cmd
}

// trading makes a RunE that connects first. What the broker calls a bad request is bad usage.
func (m *marketCommands) trading(run func(context.Context, *client.Market, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := m.env.connect(cmd.Context())
		if err != nil {
			return err
		}
		defer c.Close()
		err = run(cmd.Context(), c.Market(m.as), args)
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == wire.CodeBadRequest {
			return usagef("%w", err)
		}
		return err
	}
}

// marketArgs takes the arguments that a command's Use line names; those in brackets are optional.
func marketArgs(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	least := 0
	for _, name := range names {
		if !strings.HasPrefix(name, "[") {
			least++
		}
	}
	switch {
	case len(args) < least:
		return usagef("%s needs %s", cmd.CommandPath(), strings.Join(names[len(args):least], " and "))
	case len(args) > len(names):
		return usagef("%s was not expecting %q; put text that has spaces in quotes", cmd.CommandPath(), args[len(names)])
	}
	return nil
}

func marketOptional(args []string, index int) string {
	if index < len(args) {
		return args[index]
	}
	return ""
}

// marketPointAt adds to an error in MQL the text, with a caret under the fault.
func marketPointAt(text string, err error) error {
	refusal, ok := errors.AsType[*client.Error](err)
	if !ok || refusal.Column == 0 || refusal.Column > len([]rune(text))+1 || strings.ContainsAny(text, "\n\t") || len(text) > 200 {
		return err
	}
	return errors.Join(err, errors.New("  "+text+"\n  "+strings.Repeat(" ", refusal.Column-1)+"^"))
}
