package main

import (
	"github.com/spf13/cobra"

	"github.com/coppice-mq/coppice/internal/wire"
)

func init() { register(newSubjectCommand) }

func newSubjectCommand(env *environment) *cobra.Command {
	var answers bool
	cmd := &cobra.Command{
		Use:   "subject FILTER",
		Short: "Print the subject on which any NATS client gets a filter's messages",
		Long: `Print the coppice.where subject of a filter, escaped so that every NATS client
accepts it. It needs no broker.`,
		Example: `  nats sub "$(coppice subject 'origin == "SFO" && delay > 30')"`,
		Args:    oneFilter,
		RunE: func(_ *cobra.Command, args []string) error {
			if _, err := parseFilterArgument(brokerMayAllow, args[0]); err != nil {
				return err
			}
			subject, parse := wire.Where(args[0]), wire.ParseWhere
			if answers {
				subject, parse = wire.AnswerSubject(args[0]), wire.ParseAnswer
			}
			if _, err := parse(subject); err != nil {
				return usageError{err}
			}
			if env.json {
				return env.printJSON(map[string]string{"filter": args[0], "subject": subject})
			}
			env.printf("%s\n", subject)
			return nil
		},
	}
	cmd.Flags().BoolVar(&answers, "answer", false, "print the coppice.answer subject, for a responder")
	return cmd
}
