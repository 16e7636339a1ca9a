package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

type storeAnswer struct {
	jetstream.PubAck
	Error *jetstream.APIError
}

// publishTogether has messages reach the door at once, behind one that it is held on, and returns the answer to each.
func publishTogether(t *testing.T, j *jam, nc *nats.Conn, messages ...*nats.Msg) []storeAnswer {
	t.Helper()
	inbox := nats.NewInbox() + "."
	incoming, release := subscribeStock(t, nc, inbox+"*"), j.hold(t)
	for i, m := range messages {
		m.Subject, m.Reply = wire.Inbox, inbox+strconv.Itoa(i)
		testkit.Must(t, nc.PublishMsg(m))
	}
	testkit.Must(t, nc.Flush())
	release()
	answers := make([]storeAnswer, len(messages))
	for range messages {
		m := nextStock(t, incoming)
		i, err := strconv.Atoi(strings.TrimPrefix(m.Subject, inbox))
		testkit.Must(t, errors.Join(err, json.Unmarshal(m.Data, &answers[i])))
	}
	return answers
}

func TestEachMessageOfABatchIsAnsweredAsJetStreamWould(t *testing.T) {
	t.Parallel()
	var j jam
	config := Config{Retain: time.Hour, Data: t.TempDir(), Interceptors: j.interceptors()}
	b := startBroker(t, config)
	stored, last := map[string]uint64{}, uint64(0)
	// Each round repeats IDs of its own and of the last. After the restart only JetStream knows those.
	for round := range 3 {
		if round == 2 {
			b.Close()
			b = startBroker(t, config)
		}
		nc := connectStock(t, b)
		sub := subscribeStock(t, nc, wire.Where("true"))
		var messages []*nats.Msg
		for i := range 100 {
			id := fmt.Sprint(round*60 + i%80)
			messages = append(messages, &nats.Msg{Header: nats.Header{jetstream.MsgIDHeader: {id}}, Data: []byte("message " + id)})
		}
		messages[30].Data = []byte(`{"broken":`)
		messages[70].Header.Set(jetstream.ExpectedStreamHeader, "ORDERS")
		messages[71].Header.Set(jetstream.ExpectedStreamHeader, wire.InboxStream)
		messages[72].Header.Set(jetstream.ExpectedLastSeqHeader, "1")
		refusals := map[int]string{30: "rejected", 70: "expected stream does not match", 72: "wrong last sequence"}
		for i, answer := range publishTogether(t, &j, nc, messages...) {
			id := messages[i].Header.Get(jetstream.MsgIDHeader)
			if words, refused := refusals[i]; refused || answer.Error != nil {
				if answer.Error == nil || !refused || !strings.Contains(answer.Error.Description, words) {
					t.Fatalf("round %d, message %d: got %+v and %v, want %q", round, i, answer.PubAck, answer.Error, words)
				}
				continue
			}
			want := jetstream.PubAck{Stream: wire.InboxStream, Sequence: stored[id], Duplicate: stored[id] > 0}
			if !want.Duplicate {
				last++
				want.Sequence, stored[id] = last, last
				expectStock(t, sub, "message "+id)
			}
			if answer.PubAck != want {
				t.Fatalf("round %d, message %d: got %+v, want %+v", round, i, answer.PubAck, want)
			}
		}
	}
	js, err := jetstream.New(connectStock(t, b))
	testkit.Must(t, err)
	inbox, err := js.Stream(testkit.Context(t), wire.InboxStream)
	testkit.Must(t, err)
	if m, err := inbox.GetMsg(testkit.Context(t), 50); err != nil || m.Header.Get("Nats-Batch-Id") == "" {
		t.Errorf("the messages shared no sync: %+v, %v", m, err)
	}
}

func TestAPublishWhoseAnswerCannotBeHeardIsNotStored(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{"app": {Roles: []string{"publisher", "subscriber"}}})
	config.Retain = time.Hour
	b := startBroker(t, config)
	nc := connectStock(t, b, passwordOf("app")...)
	sub, rejected := subscribeStock(t, nc, wire.Where("true")), subscribeStock(t, nc, wire.Rejected)
	testkit.Must(t, nc.PublishRequest(wire.Inbox, nats.NewInbox(), []byte("first try")))
	testkit.Must(t, nc.Publish(wire.Inbox, []byte("next")))
	expectStock(t, sub, "next")
	if reason := nextStock(t, rejected).Header.Get(wire.HeaderError); !strings.Contains(reason, "inbox prefix") {
		t.Errorf("it was rejected because %q", reason)
	}
}
