package wire

import (
	"net/url"
	"strconv"
	"strings"
	"time"
)

// TakePrefix starts the subjects on which takers ask for jobs and answer for them. The login's token comes next, so NATS
// permissions vouch for who is speaking, and a taker has nothing to declare or renew.
const TakePrefix = "coppice.take."

// Headers on a job.
const (
	// HeaderDelivery is 1 for a job's first delivery.
	HeaderDelivery = "Coppice-Delivery"
	// HeaderHold is for how many milliseconds the job is its taker's.
	HeaderHold = "Coppice-Hold"
)

// What a worker or taker may say on a message's reply subject, as JetStream spells it. An empty message is WordAck.
const (
	WordAck       = "+ACK"
	WordHandBack  = "-NAK"
	WordExtend    = "+WPI"
	WordTerminate = "+TERM"
)

// The bounds of a Take.
const (
	MostTaken     = 1000
	TakeWait      = 5 * time.Second
	LeastTakeWait = 100 * time.Millisecond
	MostTakeWait  = time.Minute
)

// A Take asks for jobs, which come on its reply subject. If it ends before it has had them all, a 408 status says so.
type Take struct {
	Filter string `json:"filter,omitempty"`
	Owner  string `json:"owner,omitempty"`
	// Count is 1 if it is left out, and Wait is TakeWait.
	Count int      `json:"count,omitempty"`
	Wait  Duration `json:"wait,omitempty"`
	// Taker tells a taker from others. Without it, that is done by the inbox and the filter.
	Taker string `json:"taker,omitempty"`
	// Stop ends the taker's open requests, and asks for nothing. It is answered once the filter has found a job, or met all that wait.
	Stop bool `json:"stop,omitempty"`
}

// TakeSubject is where a user asks for the jobs of a queue.
func TakeSubject(user, queue string) string { return TakePrefix + OwnerToken(user) + "." + queue }

// A Ticket is what a subject beneath TakePrefix says. Queue is a name in a request for jobs. In a job's reply subject it
// is an ID, and the rest is set.
type Ticket struct {
	User, Queue string
	Sequence    uint64
	Count       int
}

// Append appends a job's reply subject.
func (t Ticket) Append(to []byte) []byte {
	to = strconv.AppendUint(append(append(to, TakeSubject(t.User, t.Queue)...), '.'), t.Sequence, 10)
	return strconv.AppendInt(append(to, '.'), int64(t.Count), 10)
}

// ParseTicket reads a subject beneath TakePrefix.
func ParseTicket(subject string) (t Ticket, _ error) {
	tokens := strings.Split(strings.TrimPrefix(subject, TakePrefix), ".")
	var err error
	if tokens[0] != OwnerToken("") {
		t.User, err = url.PathUnescape(tokens[0])
	}
	if len(tokens) == 4 && err == nil {
		t.Sequence, _ = strconv.ParseUint(tokens[2], 10, 64) // 0 is refused below
		t.Count, err = strconv.Atoi(tokens[3])
	}
	if err != nil || len(tokens) != 2 && t.Sequence == 0 {
		return t, Errorf(CodeBadRequest, "ask for jobs on %sUSER.QUEUE, with _ for the user where there are no logins", TakePrefix)
	}
	t.Queue = tokens[1]
	return t, nil
}
