package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
)

// An objectSite is a broker and a client of it, on a port and a folder that a restart keeps.
type objectSite struct {
	*client.Client
	t      *testing.T
	broker *Broker
	config Config
}

func startObjectSite(t *testing.T, name string, peers ...string) *objectSite {
	t.Helper()
	return startObjectSiteWith(t, Config{Site: name, Peers: peers})
}

func startObjectSiteWith(t *testing.T, config Config) *objectSite {
	t.Helper()
	config.Listen, config.Data, config.Log = testkit.Address(t), t.TempDir(), testkit.Log(t).With("at", config.Site)
	s := &objectSite{t: t, config: config}
	s.start()
	return s
}

func (s *objectSite) start() {
	s.t.Helper()
	s.broker = startBroker(s.t, s.config)
	s.Client = connectClient(s.t, s.broker)
}

func (s *objectSite) stop() {
	s.Close()
	s.broker.Close()
}

func (s *objectSite) restart() {
	s.t.Helper()
	s.stop()
	s.start()
}

func (s *objectSite) url() string { return "nats://" + s.config.Listen }

func (s *objectSite) put(name string, content []byte, labels ...string) client.ObjectInfo {
	s.t.Helper()
	info, err := s.PutObject(testkit.Context(s.t), client.ObjectPut{Name: name, Labels: labels}, bytes.NewReader(content))
	testkit.Must(s.t, err)
	return info
}

func (s *objectSite) remove(name string) {
	s.t.Helper()
	_, err := s.RemoveObject(testkit.Context(s.t), client.ObjectName{Name: name})
	testkit.Must(s.t, err)
}

func (s *objectSite) relabel(name string, add, remove []string) {
	s.t.Helper()
	_, err := s.LabelObject(testkit.Context(s.t), client.ObjectName{Name: name}, add, remove)
	testkit.Must(s.t, err)
}

func (s *objectSite) follow(f client.Follow) *objectSite {
	s.t.Helper()
	_, err := s.Follow(testkit.Context(s.t), f)
	testkit.Must(s.t, err)
	return s
}

func (s *objectSite) followLabel(label string) *objectSite {
	s.t.Helper()
	return s.follow(client.Follow{Label: label})
}

func (s *objectSite) get(name string) ([]byte, error) {
	o, err := s.OpenObject(testkit.Context(s.t), client.ObjectName{Name: name})
	if err != nil {
		return nil, err
	}
	defer o.Close()
	return io.ReadAll(o)
}

// reads waits for an object's latest known version, and checks its content.
func (s *objectSite) reads(name string, want []byte) {
	s.t.Helper()
	_, err := s.AwaitObject(testkit.Context(s.t), client.ObjectName{Name: name}, nil)
	testkit.Must(s.t, err)
	got, err := s.get(name)
	if err != nil || !bytes.Equal(got, want) {
		s.t.Fatalf("%s at %s: read %d bytes (%v), which are not the %d that were put", name, s.config.Site, len(got), err, len(want))
	}
}

func (s *objectSite) list() (all []client.ObjectInfo) {
	s.t.Helper()
	for info, err := range s.Objects(testkit.Context(s.t), client.ObjectQuery{}) {
		testkit.Must(s.t, err)
		all = append(all, info)
	}
	return all
}

// lists waits until the site's objects are exactly these, each spelled "NAME VERSION STATE".
func (s *objectSite) lists(want ...string) {
	s.t.Helper()
	s.settlesOn(strings.Join(want, "; "), func() string {
		var got []string
		for _, o := range s.list() {
			got = append(got, fmt.Sprint(o.Name, " ", o.Version, " ", o.State))
		}
		return strings.Join(got, "; ")
	})
}

// settlesOn waits until look returns want, and otherwise shows what it last returned.
func (s *objectSite) settlesOn(want string, look func() string) {
	s.t.Helper()
	var got string
	defer func() {
		if got != want {
			s.t.Logf("site %s last had %q", s.config.Site, got)
		}
	}()
	testkit.Eventually(s.t, fmt.Sprintf("site %s to have %q", s.config.Site, want), func() bool { got = look(); return got == want })
}

func (s *objectSite) status() operator.ObjectStatus {
	s.t.Helper()
	status, err := operator.ReportObjects(testkit.Context(s.t), s)
	testkit.Must(s.t, err)
	return status
}

// chains waits until the site's first group has this chain.
func (s *objectSite) chains(want string) {
	s.t.Helper()
	s.settlesOn(want, func() string {
		var words []string
		if groups := s.status().Groups; len(groups) > 0 {
			for _, e := range groups[0].Chain {
				words = append(words, e.From+e.Flow+e.To)
			}
		}
		return strings.Join(words, " ")
	})
}

// waitsFor waits until a transfer is held up for a reason that holds text.
func (s *objectSite) waitsFor(text string) {
	s.t.Helper()
	testkit.Eventually(s.t, "a transfer to wait for "+text, func() bool {
		pending := s.status().Pending
		return len(pending) > 0 && strings.Contains(pending[0].Waiting, text)
	})
}

func (s *objectSite) hasProblem(text string) {
	s.t.Helper()
	testkit.Eventually(s.t, "the problem "+text, func() bool { return strings.Contains(fmt.Sprint(s.status().Problems), text) })
}

func (s *objectSite) metric(name string) float64 {
	s.t.Helper()
	families, err := s.broker.registry.Gather()
	testkit.Must(s.t, err)
	for _, family := range families {
		if family.GetName() == "coppice_object_"+name {
			return family.GetMetric()[0].GetCounter().GetValue() + family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	s.t.Fatalf("there is no metric %s", name)
	return 0
}

// objectBytes is content that neither compresses nor repeats.
func objectBytes(seed byte, size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func objectRefused(t *testing.T, err error, code int, says string) {
	t.Helper()
	if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != code || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want a refusal with code %d that says %q", err, code, says)
	}
}
