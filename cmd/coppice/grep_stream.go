package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/pflag"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter"
	"github.com/coppice-mq/coppice/internal/stream"
	"github.com/coppice-mq/coppice/internal/stream/source"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// streamFlags are those of grep for a stream.
type streamFlags struct {
	flags        *pflag.FlagSet
	name, domain string
	from         startFlags
	follow       bool
}

func (f *streamFlags) add(flags *pflag.FlagSet) {
	f.flags, f.from.flags = flags, flags
	flags.StringVar(&f.name, "stream", "", "search the stream or bucket `NAME` of any NATS, in place of files")
	flags.StringVar(&f.from.since, "since", "", "stream: begin at `WHEN`: 90m, 7d or 2026-01-31T09:30:00Z")
	flags.Uint64Var(&f.from.after, "after", 0, "stream: begin after the sequence `SEQ`")
	flags.BoolVarP(&f.follow, "follow", "f", false, "stream: go on with new messages, until interrupted")
	flags.StringVar(&f.domain, "js-domain", "", "stream: it is in the JetStream domain `NAME`")
}

// wanted reports whether a stream is to be searched, and refuses the flags and arguments that are for the other kind of input.
func (f *streamFlags) wanted(files []string) (wanted bool, err error) {
	wanted = f.flags.Changed("stream")
	ofFiles := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(inputs).addFlags(ofFiles)
	f.flags.Visit(func(given *pflag.Flag) {
		switch name := given.Name; {
		case !wanted && strings.HasPrefix(given.Usage, "stream: "):
			err = usagef("--%s is for a stream; name one with --stream", name)
		case wanted && ofFiles.Lookup(name) != nil && name != "max-record":
			err = usagef("--%s is for files; a stream's messages are read as the broker reads them", name)
		}
	})
	if wanted && len(files) > 0 {
		return true, usagef("--stream and the file %q both say what to search; give one of them, and put the filter in quotes", files[0])
	}
	return wanted, err
}

// A streamSearch is grep on one stream.
type streamSearch struct {
	*grepCommand
	source *source.Stream
	// marked says that the filter or the output may show the headers that the broker would add.
	marked   bool
	room     []byte
	bar      *progressbar.ProgressBar
	visited  int
	first    *filter.Message
	showsBar bool
}

func (g *grepCommand) searchStream(ctx context.Context) error {
	start, err := g.stream.from.start()
	if err != nil {
		return err
	}
	if err := source.CheckName(g.stream.name); err != nil {
		return usagef("--stream: %w", err)
	}
	scan := source.Scan{Since: start.Time, Subjects: source.Subjects(g.filter), Follow: g.stream.follow, After: g.stream.from.after}
	if start.Age > 0 {
		scan.Since = time.Now().Add(-start.Age)
	}
	store, err := g.env.connectJetStream(g.stream.domain)
	if err != nil {
		return err
	}
	defer store.JS.Conn().Close()
	s := &streamSearch{grepCommand: g, marked: g.env.json || slices.ContainsFunc(g.filter.Fields(), func(f filter.Field) bool {
		return strings.HasPrefix(f.String(), "$header")
	})}
	if s.source, err = openStream(ctx, store, g.stream.name); err != nil {
		return err
	}
	// A reader that has had enough, as head has, would end the process before it had deleted its consumer.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	defer signal.Stop(pipes)

	s.bar, s.showsBar = g.env.newProgress(s.source.Name(), int64(s.source.CachedInfo().State.Bytes)), true //nolint:gosec // bytes on a disk
	scan.Visit, scan.Idle = s.visit, g.out.Flush
	scan.Warn = func(err error) {
		_ = s.bar.Clear() // it fails only with standard error
		g.env.notef("warning: %v", err)
	}
	err = s.source.Scan(ctx, scan)
	s.endBar()
	if g.stream.follow && ctx.Err() != nil {
		err = nil
	}
	if g.count && err == nil {
		_, err = fmt.Fprintln(g.out, g.matches)
	}
	if err = cmp.Or(err, g.out.Flush()); errors.Is(err, syscall.EPIPE) {
		return nil
	}
	if g.matches == 0 && s.first != nil {
		g.explainEmptyResult(*s.first)
	}
	return errors.Join(explainSilence(store, err), g.skipped())
}

// openStream takes the name of a bucket for that of its stream.
func openStream(ctx context.Context, store *stream.Store, name string) (*source.Stream, error) {
	s, err := source.Open(ctx, store, name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return s, explainSilence(store, err)
	}
	switch near := source.Nearest(ctx, store, name); near {
	case "":
		return nil, fmt.Errorf("server %s has no stream or bucket %s for this login; 'nats stream ls -a' lists them", store.JS.Conn().ConnectedUrlRedacted(), name)
	case source.BucketStream + name:
		return source.Open(ctx, store, near)
	default:
		return nil, fmt.Errorf("there is no stream or bucket %s; did you mean %s?", name, near)
	}
}

func explainSilence(store *stream.Store, err error) error {
	switch refusal := store.JS.Conn().LastError(); {
	case err == nil:
		return nil
	case errors.Is(refusal, nats.ErrPermissionViolation):
		return fmt.Errorf("%w; the login must be allowed to describe the stream, and to make, read and delete consumers of it", refusal)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled):
		return fmt.Errorf("%w; this server has no JetStream for this login, or it is in another domain, which --js-domain names", err)
	}
	return err
}

func (s *streamSearch) visit(stored stream.Stored) error {
	if s.visited++; s.showsBar && s.visited%512 == 0 {
		s.advanceBar(stored.Delivery.StreamSequence)
	}
	m, err := s.message(stored)
	matched := false
	if err == nil {
		matched, err = s.filter.Match(m)
	}
	if err != nil {
		s.bad++
		_ = s.bar.Clear() // as above
		s.env.notef("%s: message %d: %v", s.source.Name(), stored.Delivery.StreamSequence, err)
		return nil
	}
	s.typed.types.noteUnknown(s.env, m.Header)
	if s.first == nil && len(m.Payload) > 0 {
		s.first = new(m.Clone())
	}
	if !matched {
		return nil
	}
	if s.matches++; s.count {
		return nil
	}
	if s.out.terminal && s.out.Buffered() == 0 && s.showsBar {
		_ = s.bar.Clear() // as above
	}
	about := printedMessage{unlisted: m.Header}
	if s.env.json {
		about.Subject, about.Sequence, about.Time, about.Headers = m.Subject, stored.Delivery.StreamSequence, m.Time.UTC(), m.Header.Map()
	}
	return s.out.print(m.Payload, about)
}

// message returns a stored message as a broker that sorts the stream shows it to filters.
func (s *streamSearch) message(stored stream.Stored) (m filter.Message, err error) {
	if m = source.Published(stored); len(m.Header)+len(s.header) == 0 && !s.marked {
		return m, nil
	}
	if m.Header, err = sorter.CleanHeader(s.room, m); err != nil {
		return m, err
	}
	header := m.Header[:max(len(m.Header)-len(raw.HeaderEnd), 0)]
	if len(header) == 0 { // its subject is the inbox's
		header = append(header, raw.HeaderStart...)
	}
	for _, line := range raw.HeaderLines(s.header) {
		header = append(header, line...)
	}
	if s.marked {
		header = s.source.AppendMarks(header, stored)
	}
	header = append(header, raw.HeaderEnd...)
	s.room, m.Header = header, header
	return m, nil
}

// advanceBar takes the messages to be of like size.
func (s *streamSearch) advanceBar(sequence uint64) {
	held := s.source.CachedInfo().State
	if sequence >= held.LastSeq {
		s.endBar()
	} else if sequence > held.FirstSeq {
		_ = s.bar.Set64(int64(float64(s.bar.GetMax64()) * float64(sequence-held.FirstSeq) / float64(held.LastSeq-held.FirstSeq))) // as above
	}
}

func (s *streamSearch) endBar() {
	if s.showsBar {
		_, s.showsBar = s.bar.Finish(), false
	}
}

// connectJetStream dials any NATS. The caller closes the connection of the store's JS.
func (env *environment) connectJetStream(domain string) (*stream.Store, error) {
	saved, options, err := env.connection.resolve()
	if err != nil {
		return nil, err
	}
	nc, err := nats.Connect(saved.ServerURL(), append(options, nats.Name(env.command), nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...) // explainSilence tells of them
	if errors.Is(err, nats.ErrNoServers) {
		return nil, fmt.Errorf("no NATS answers at %s; name yours with --server or --context", loginInURL.ReplaceAllString(saved.ServerURL(), "$1$2"))
	}
	if err != nil {
		return nil, explainDial(saved.ServerURL(), err)
	}
	var js jetstream.JetStream
	switch domain = cmp.Or(domain, saved.JSDomain()); {
	case domain != "":
		js, err = jetstream.NewWithDomain(nc, domain)
	case saved.JSAPIPrefix() != "":
		js, err = jetstream.NewWithAPIPrefix(nc, saved.JSAPIPrefix())
	default:
		js, err = jetstream.New(nc)
	}
	if err != nil {
		nc.Close()
		return nil, err
	}
	return &stream.Store{JS: js, Replicas: 1}, nil
}
