package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/stream"
)

// A key of a bucket that is written during its snapshot is missing from it: the old value has gone, and the new one lies
// beyond the snapshot's end. So such a snapshot is followed by a tail of all that has been written since it began.

// mostTail bounds a tail, which has no end if the bucket is written faster than it is read.
const mostTail = 200_000

func tailName(stream string) string { return "tails/" + stream }

type tailMessage struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data"`
}

func writeTail(ctx context.Context, store *stream.Store, from jetstream.Stream, after uint64, out io.Writer) error {
	encoder := json.NewEncoder(out)
	for range mostTail {
		// Only the stream's leader has all of it, and a direct read may be answered by another.
		var reply struct {
			Message struct {
				Subject  string `json:"subject"`
				Sequence uint64 `json:"seq"`
				Header   []byte `json:"hdrs"`
				Data     []byte `json:"data"`
			} `json:"message"`
		}
		err := store.Do(ctx, func(ctx context.Context) error {
			request := fmt.Appendf(nil, `{"seq":%d,"next_by_subj":">"}`, after+1)
			return stream.Ask(ctx, store.JS.Conn(), "$JS.API.STREAM.MSG.GET."+from.CachedInfo().Config.Name, request, &reply)
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		m := tailMessage{Subject: reply.Message.Subject, Data: reply.Message.Data}
		if after = reply.Message.Sequence; err == nil && len(reply.Message.Header) > 0 {
			m.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
		}
		if err == nil {
			err = encoder.Encode(m)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("it is being written faster than it can be read; back up when it is quieter")
}

func loadTail(ctx context.Context, js jetstream.JetStream, in io.Reader) error {
	for decoder := json.NewDecoder(in); decoder.More(); {
		var m tailMessage
		if err := decoder.Decode(&m); err != nil {
			return err
		}
		maps.DeleteFunc(m.Header, func(name string, _ []string) bool { // these held only for the first time
			return strings.HasPrefix(name, "Nats-Expected-") || strings.HasPrefix(name, stream.BatchHeaders)
		})
		if _, err := js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}, jetstream.WithRetryAttempts(40)); err != nil {
			return err
		}
	}
	return nil
}
