package natsd

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/conf"
	"github.com/nats-io/nats-server/v2/server"
)

// configTree is a NATS configuration as written, for the few facts that server.Options hides.
type configTree map[string]any

var notText = regexp.MustCompile(`interface conversion: .* is \S+, not string`)

func parse(cfg Config) (*server.Options, configTree, error) {
	var (
		opts = new(server.Options)
		tree configTree
		err  error
	)
	switch {
	case cfg.File != "" && cfg.Text != "":
		return nil, nil, errors.New("give the NATS configuration as nats.file or as nats.config, not both")
	case cfg.File != "":
		if tree, err = conf.ParseFile(cfg.File); err == nil {
			err = opts.ProcessConfigFile(cfg.File)
		}
	case strings.TrimSpace(cfg.Text) != "":
		if tree, err = conf.Parse(cfg.Text); err == nil {
			err = opts.ProcessConfigString(cfg.Text)
		}
	}
	// The server reports mere warnings as an error with no errors in it.
	var findings interface{ Errors() []error }
	if errors.As(err, &findings) {
		err = errors.Join(findings.Errors()...)
	}
	if err != nil && notText.MatchString(err.Error()) {
		return nil, nil, errors.New(`NATS configuration: a value that must be text reads as a number or a switch: put quotes round a time, ` +
			`as in duplicate_window: "2m", and round a password such as 1234; if that is in a $VARIABLE, the quotes go into its value, as in PW='"1234"'`)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("NATS configuration: %s", Redact(strings.TrimSpace(err.Error())))
	}
	return opts, tree, nil
}

// find follows a path of keys, which NATS reads in any case.
func (t configTree) find(path ...string) (any, bool) {
	var at any = map[string]any(t)
	for _, want := range path {
		block, _ := at.(map[string]any)
		next, found := block[want]
		for key, value := range block {
			if !found && strings.EqualFold(key, want) {
				next, found = value, true
			}
		}
		if !found {
			return nil, false
		}
		at = next
	}
	return at, true
}

func (t configTree) has(path ...string) bool {
	_, found := t.find(path...)
	return found
}

// enabled reads a setting that is a switch, a word or a block.
func (t configTree) enabled(path ...string) bool {
	value, found := t.find(path...)
	switch value := value.(type) {
	case bool:
		return value
	case string:
		return !strings.HasPrefix(strings.ToLower(value), "disable")
	}
	return found
}

func refuseUnsupported(opts *server.Options, tree configTree) error {
	const useAttach = "run such a server beside Coppice and join it with --attach"
	const useLog = "the server's log is part of the broker's, on standard error; remove it"
	for _, setting := range []struct {
		used      bool
		name, fix string
	}{
		{len(opts.TrustedOperators) > 0 || len(opts.TrustedKeys) > 0, "operator", useAttach},
		{opts.AccountResolver != nil, "resolver", useAttach},
		{opts.AuthCallout != nil, "auth_callout", useAttach},
		{opts.Gateway.Port != 0 || opts.Gateway.Name != "", "gateway", "link sites with --peer instead"},
		{opts.Cluster.Permissions != nil, "cluster.permissions", "the nodes of a site must share every subject; remove it"},
		{opts.Cluster.PoolSize < 0, "a negative cluster.pool_size", "Coppice's account needs a route of its own; remove it"},
		{opts.LeafNode.IsolateLeafnodeInterest, "leafnodes.isolate_leafnode_interest", "it would hide the subscribers of leaf nodes from the broker; remove it"},
		{opts.NoHeaderSupport, "no_header_support", "Coppice needs headers; remove it"},
		{opts.NoSystemAccount, "no_system_account", "JetStream needs that account; remove it"},
		{opts.NoFastProducerStall, "no_fast_producer_stall", "it drops messages without counting them; remove it"},
		{opts.MaxSubs > 0 && opts.MaxSubs < 1000, "max_subscriptions below 1000", "the broker's own connections need that many; raise it"},
		{tree.has("jetstream") && !tree.enabled("jetstream"), "jetstream: disabled", "Coppice keeps its state there; remove it"},
		{opts.StoreDir != "", "store_dir", "all state lies in the data folder; name that with --data or the key data"},
		{opts.Trace || opts.TraceVerbose, "trace", "it would write payloads and logins to the log; remove it"},
		{opts.LogFile != "", "log_file", useLog},
		{opts.Syslog || opts.RemoteSyslog != "", "syslog", useLog},
	} {
		if setting.used {
			return fmt.Errorf("NATS configuration: %s is not supported: %s", setting.name, setting.fix)
		}
	}
	return nil
}

// refuseMappings refuses a mapping from or to Coppice's subjects, which could lose messages or send them round in a loop.
func refuseMappings(setup *Setup, tree configTree) error {
	var block []string
	if !setup.global() {
		block = []string{"accounts", setup.account.Name}
	}
	for _, key := range []string{"mappings", "maps"} {
		found, _ := tree.find(append(block, key)...)
		mappings, _ := found.(map[string]any)
		for source, destinations := range mappings {
			if server.SubjectsCollide(source, "coppice.>") || mentionsCoppice(destinations) {
				return fmt.Errorf("NATS configuration: the mapping of %q is not supported, since it touches coppice.>: sort other subjects with --from", source)
			}
		}
	}
	return nil
}

func mentionsCoppice(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.HasPrefix(value, "coppice.")
	case []any:
		return slices.ContainsFunc(value, mentionsCoppice)
	case map[string]any:
		return mentionsCoppice(slices.Collect(maps.Values(value)))
	}
	return false
}
