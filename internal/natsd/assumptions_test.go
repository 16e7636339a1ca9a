package natsd

import (
	"fmt"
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

// Neither failure can be caused at will, so the server's source is read for the words.
func TestTheServerStillLogsTheWordsThatRaiseAlarms(t *testing.T) {
	folder := strings.TrimSpace(string(must(exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/nats-io/nats-server/v2/server").Output())))
	for file, words := range map[string]string{"stream.go": overflowWords, "filestore.go": writeErrorWords} {
		if !strings.Contains(string(must(os.ReadFile(filepath.Join(folder, file)))), words) {
			t.Errorf("%s no longer says %q", file, words)
		}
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

func TestASubscriptionThatTakesAnothersPlaceIsCountedAndListed(t *testing.T) {
	s, _ := start(t, Config{})
	nc := connect(t, s)
	old := must(nc.SubscribeSync("old"))
	testkit.Must(t, nc.Flush())
	before := s.SubscriptionChanges()
	testkit.Must(t, old.Unsubscribe())
	must(nc.SubscribeSync("new"))
	testkit.Must(t, nc.Flush())
	listed := slices.ContainsFunc(must(s.Subscriptions()), func(sub Subscription) bool { return sub.Subject == "new" && sub.ID != "" })
	if changes := s.SubscriptionChanges() - before; changes != 2 || !listed {
		t.Errorf("%d changes were counted; listed: %v", changes, listed)
	}
}

func TestAStreamsIntakeCanBeMeasuredAndItsFilesCheckedAndOpenedAgain(t *testing.T) {
	s, config := start(t, Config{Sync: true})
	js, ctx, subjects := must(jetstream.New(connect(t, s))), testkit.Context(t), []string{"probe", "in.*"}
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "COPPICE_S", Subjects: subjects}))
	for range 3 {
		must(js.Publish(ctx, "in.a", []byte("payload"), jetstream.WithMsgID("same")))
	}
	if intake := must(s.Intake("COPPICE_S", subjects)); intake.Arrived != 3 {
		t.Errorf("the intake is %+v", intake)
	}
	if queues := *s.nats.Ipqueuesz(&server.IpqueueszOptions{All: true, Filter: s.queueName("COPPICE_S")}); len(queues) != 1 {
		t.Errorf("the stream has the queues %v", queues)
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
