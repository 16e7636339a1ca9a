package wire

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"
)

func TestWhereSpelling(t *testing.T) {
	for filter, want := range map[string]string{
		`delay>30`:            `delay%3E30`,
		`properties.mag>=4.5`: `properties.mag%3E=4.5`,
		`n in 1..5`:           `n%20in%201%2E%2E5`,
		`v=="v1.*.x"`:         `v=="v1.%2A.x"`,
		`n%2==0`:              `n%252==0`,
		`.5<n.`:               `%2E5<n%2E`,
	} {
		if got := Where(filter); got != WherePrefix+want {
			t.Errorf("Where(%q) = %q, want %q", filter, got, WherePrefix+want)
		}
	}
}

func TestAnyFilterRoundTripsAsALiteralSubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		filter := string(rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte(".*>% "))), 1, 60).Draw(t, "filter"))
		subject := Where(filter)
		back, err := ParseWhere(subject)
		if err != nil || back != filter || !IsWhere(subject) || !server.IsValidLiteralSubject(subject) {
			t.Fatalf("%q became %q and then %q, %v", filter, subject, back, err)
		}
	})
}

func TestBadWhereSubjects(t *testing.T) {
	for rest, want := range map[string]string{
		"n%2==0":                      "column 2: % must be followed by two hex digits; write %25",
		"n==1%":                       "column 5",
		strings.Repeat("a", MaxWhere): DeclareSubject,
	} {
		if _, err := ParseWhere(WherePrefix + rest); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", rest, err, want)
		}
	}
	for _, subject := range []string{"coppice.where.>", `coppice.where.v=="v1.*.x"`, "coppice.where", "other.a"} {
		if IsWhere(subject) {
			t.Errorf("%q counts as an interest", subject)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	if got := Delivery("a.b *>_", "ID"); got != "coppice.to.a%2Eb%20%2A%3E%5F.ID" {
		t.Errorf("got %q", got)
	}
	if got := HeaderValue("a\r\nX: \xff"); got != "a  X: ?" {
		t.Errorf("got %q", got)
	}
	for subject, want := range map[string]bool{"_INBOX.a": true, "": false, Inbox: false, "$JS.API.STREAM.DELETE.X": false} {
		if SafeReply(subject) != want {
			t.Errorf("SafeReply(%q) is not %v", subject, want)
		}
	}
}

func TestATopicMeansWhatWasTypedOrIsRefused(t *testing.T) {
	// What the server makes of a topic.
	subject := strings.NewReplacer(".", "//", "/", ".", "+", "*", "#", ">").Replace
	for topic, want := range map[string]string{
		`t>20.5`: `t>20.5`, `a.b=="x.y"`: `a.b=="x.y"`, `a%2Fb%2B1>2`: `a/b+1>2`, `s=="\"%3E"&&t>1`: `s=="\">"&&t>1`,
		`a/b>1`: "%2F", `s=="a/b"`: "%2F", `a+1>2`: "%2B", `s=="#1"`: "%23", `any(a,#==1)`: "%23",
	} {
		got, err := ParseTopic(subject("coppice/where/" + topic))
		if err == nil && got != want || err != nil && (want[0] != '%' || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %q and %v, want %q", topic, got, err, want)
		}
	}
}
