package natsd

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire/raw"
)

// Each test here holds something that the server does not promise. Look at its workaround when one fails after an upgrade.

func connect(t *testing.T, s *Server) *nats.Conn {
	t.Helper()
	nc := must(nats.Connect(s.URL()))
	t.Cleanup(nc.Close)
	return nc
}

// Without this a cluster still works, but takes several seconds longer to fail over.
func TestTheServersRaftGroupsCanBeReached(t *testing.T) {
	s, _ := start(t, Config{Text: fmt.Sprintf("server_name: a, cluster {name: c, listen: %s, routes: [nats://%s]}", testkit.Address(t), testkit.Address(t))})
	if groups := s.RaftGroups(); len(groups) != 1 || groups[0].Group() != "_meta_" {
		t.Errorf("got %d groups, want this node's member of JetStream's own", len(groups))
	}
}

// The failure cannot be caused at will, so the server's source is read for the words.
func TestTheServerStillLogsTheWordsThatRaiseTheAlarm(t *testing.T) {
	folder := strings.TrimSpace(string(must(exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/nats-io/nats-server/v2/server").Output())))
	if !strings.Contains(string(must(os.ReadFile(filepath.Join(folder, "filestore.go")))), writeErrorWords) {
		t.Errorf("the store no longer says %q", writeErrorWords)
	}
}

func TestAStampNamesTheSenderAndItsOwnReplySubjectCanBeFound(t *testing.T) {
	s, _ := start(t, Config{Text: "authorization {users: [{user: ann, password: p}]}", Prepare: func(setup *Setup) error {
		setup.Stamp("ask", "stamped")
		return nil
	}})
	ann := must(nats.Connect(s.URL(), nats.UserInfo("ann", "p")))
	defer ann.Close()
	requests := must(ann.SubscribeSync("stamped"))
	testkit.Must(t, ann.PublishMsg(&nats.Msg{Subject: "ask", Reply: "chosen", Header: nats.Header{server.ClientInfoHdr: {`{"user":"bob"}`}}}))
	request := must(requests.NextMsg(testkit.Patience))
	if sender, stamped := s.Sender(request.Header); !stamped || sender != (Sender{User: "ann"}) {
		t.Errorf("the sender is %+v", sender)
	}
	if chosen := s.ChosenReplies()[request.Reply]; chosen != "chosen" {
		t.Errorf("the reply subject %s stands for %q", request.Reply, chosen)
	}
}

func TestTheIntakeIsToldOfASubjectOnceAndItsSubscribersCanBeLookedUp(t *testing.T) {
	s, _ := start(t, Config{Prepare: func(setup *Setup) error {
		setup.Claim(Claim{Subject: "in"})
		return nil
	}})
	var told []string
	testkit.Must(t, s.Intake.Read(func(frames []raw.Frame) {
		for _, f := range frames {
			if subject := string(f.Subject); subject == "in" || subject == "a.>" {
				told = append(told, fmt.Sprint(f.Verb, " ", subject))
			}
		}
	}, func() {}))
	s.Admit()
	nc, before := connect(t, s), s.SubscriptionVersion()
	first := must(nc.SubscribeSync("a.>"))
	testkit.Must(t, nc.Publish("in", nil))
	second, _ := must(nc.SubscribeSync("a.>")), must(nc.SubscribeSync(">"))
	testkit.Must(t, errors.Join(first.Unsubscribe(), nc.Flush()))
	if found, changes := s.Subscribers("a.>"), s.SubscriptionVersion()-before; len(found) != 1 || found[0].ID != "2" || changes != 4 {
		t.Errorf("after %d changes, the subscribers are %+v", changes, found)
	}
	testkit.Must(t, errors.Join(second.Unsubscribe(), nc.Flush(), s.Intake.Sync(testkit.Context(t))))
	if want := []string{fmt.Sprint(raw.VerbWanted, " a.>"), fmt.Sprint(raw.VerbMessage, " in"), fmt.Sprint(raw.VerbUnwanted, " a.>")}; !slices.Equal(told, want) {
		t.Errorf("the intake was told %q", told)
	}

	stranger := must(net.Dial("tcp", s.Intake.listener.Addr().String()))
	defer stranger.Close()
	must(io.WriteString(stranger, `CONNECT {"user":"door","pass":"guess"}`+"\r\n"))
	if got := must(io.ReadAll(stranger)); strings.Contains(string(got), "LS+") {
		t.Errorf("the intake took another process for the server: %q", got)
	}
}

func TestAStreamsFilesCanBeCheckedAndOpenedAgain(t *testing.T) {
	s, config := start(t, Config{Sync: true})
	js, ctx, subjects := must(jetstream.New(connect(t, s))), testkit.Context(t), []string{"probe", "in.*"}
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "COPPICE_S", Subjects: subjects}))
	for range 3 {
		must(js.Publish(ctx, "in.a", []byte("payload"), jetstream.WithMsgID("same")))
	}

	restart := must(s.StopJetStream())
	testkit.Must(t, CheckStore(config.DataDir, false))
	testkit.Must(t, restart())
	if info := must(js.Stream(ctx, "COPPICE_S")).CachedInfo(); info.State.Msgs != 1 {
		t.Errorf("the stream came back with %d messages", info.State.Msgs)
	}

	s.Close()
	block := must(filepath.Glob(filepath.Join(StoreFolder(config.DataDir), "*", "streams", "COPPICE_S", "msgs", "*.blk")))[0]
	testkit.Must(t, os.WriteFile(block, []byte(strings.Replace(string(must(os.ReadFile(block))), "payload", "pAyload", 1)), 0o600))
	if err := CheckStore(config.DataDir, false); err == nil {
		t.Error("a changed byte went unnoticed")
	}
}
