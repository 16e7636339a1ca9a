package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
)

// connect dials the broker that the global flags name. The caller closes the client.
func (env *environment) connect(ctx context.Context) (*client.Client, error) {
	url, options, err := env.connection.options()
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, err := client.Connect(url, append(options,
		nats.Name(env.command), // the broker's log and status name a slow subscriber by it
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				env.notef("lost the connection to the broker (%v); trying again", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) { env.notef("connected again") }),
	)...)
	if err != nil {
		return nil, explainDial(url, err)
	}
	return c, nil
}

var errNoBroker = errors.New("no broker answers")

var loginInURL = regexp.MustCompile(`(^|,)(\s*\w+://)?[^,]*@`)

func explainDial(url string, err error) error {
	shown := loginInURL.ReplaceAllString(url, "$1$2")
	switch {
	case errors.Is(err, nats.ErrNoServers):
		return fmt.Errorf("%w at %s; start one with 'coppice serve', or name another with --server", errNoBroker, shown)
	case errors.Is(err, nats.ErrAuthorization):
		return fmt.Errorf("the broker at %s refused the login (%w); give --user and --password, --token or --creds", shown, nats.ErrAuthorization)
	case strings.Contains(url, "@") && strings.Contains(err.Error(), "parse "):
		return usagef("the server's URL cannot be read; percent-encode the login in it, or use --user and --password")
	}
	return fmt.Errorf("%s: %w", shown, err)
}

// withClient runs do on a connection to the broker.
func (env *environment) withClient(ctx context.Context, do func(*client.Client) error) error {
	c, err := env.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	return do(c)
}
