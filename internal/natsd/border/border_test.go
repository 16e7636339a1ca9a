package border

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func newPair(oversize *[]string) (out, in *Direction) {
	rule := Rule{
		Subjects: []string{"coppice.>", "orders.*"}, Fits: func(bytes int) bool { return bytes <= 300 },
		Oversize: func(subject string) { *oversize = append(*oversize, subject) },
	}
	return New(rule, rule)
}

// pass takes and returns frames with ¶ for each line end.
func pass(t *testing.T, d *Direction, frames string) string {
	t.Helper()
	data := []byte(strings.ReplaceAll(frames, "¶", "\r\n"))
	out, used, _, err := d.Pass(nil, data)
	if err != nil || used != len(data) {
		t.Fatalf("%s: used %d bytes, with %v", frames, used, err)
	}
	return strings.ReplaceAll(string(out), "\r\n", "¶")
}

func TestWhatCrosses(t *testing.T) {
	var oversize []string
	out, _ := newPair(&oversize)
	for _, step := range [][2]string{
		{"PING¶LS+ $LDS.x¶", "PING¶LS+ $LDS.x¶"},
		{"LMSG secret 1¶x¶LMSG orders.a.b 1¶x¶LMSG coppice 1¶x¶LS+ secret.>¶", ""},
		{"LMSG orders.a | q 1¶x¶LMSG orders.a coppice.pace.1 1¶x¶", "LMSG orders.a | q 1¶x¶LMSG orders.a coppice.pace.1 1¶x¶"},
		{"HMSG orders.a + $JS.API.STREAM.DELETE.X q r 2 3¶hhx¶", "HMSG orders.a | q r 2 3¶hhx¶"},
		{"LMSG orders.a 301¶" + strings.Repeat("x", 301) + "¶", ""},
		{"LS+ >¶LS+ *.*¶LS+ orders.*¶", "LS+ coppice.>¶LS+ orders.*¶LS+ coppice.*¶"},
		{"LS- >¶LS- *.*¶", "LS- coppice.>¶LS- coppice.*¶"},
		{"LS- orders.*¶", "LS- orders.*¶"},
		{"LS+ *.new q 2¶LS+ orders.new q 1¶LS- *.new q¶", "LS+ coppice.new q 2¶LS+ orders.new q 2¶LS+ orders.new q 3¶LS- coppice.new q¶LS+ orders.new q 1¶"},
	} {
		if got := pass(t, out, step[0]); got != step[1] {
			t.Errorf("%.80s became %s, want %s", step[0], got, step[1])
		}
	}
	if len(oversize) != 1 || oversize[0] != "orders.a" {
		t.Errorf("too large were %q", oversize)
	}
}

func TestOnlyAnAnswerCrossesOnAReplySubject(t *testing.T) {
	out, in := newPair(new([]string))
	listen, request, _ := strings.Cut(pass(t, in, "LMSG coppice.api.x _INBOX.abc.1 0¶¶"), "¶")
	sealed := strings.Fields(request)[2]
	if prefix := strings.TrimSuffix(strings.TrimPrefix(listen, "LS+ "), ">"); !strings.HasPrefix(sealed, prefix) {
		t.Fatalf("%s does not hear %s", listen, sealed)
	}
	for subject, want := range map[string]string{
		sealed: "LMSG _INBOX.abc.1 1¶x¶", "_INBOX.abc.1": "", strings.Replace(sealed, "_INBOX.abc.1", "secret.abc.1", 1): "",
	} {
		if got := pass(t, out, "LMSG "+subject+" 1¶x¶"); got != want {
			t.Errorf("%s became %q, want %q", subject, got, want)
		}
	}
	if got := pass(t, in, "LMSG "+sealed+" 1¶x¶"); got != "" {
		t.Errorf("the seal works the other way too: %s", got)
	}
}

func TestAnIntersectionMatchesWhatBothDo(t *testing.T) {
	subjectOf := func(last []string, tokens ...string) *rapid.Generator[string] {
		return rapid.Custom(func(t *rapid.T) string {
			first := rapid.SliceOfN(rapid.SampledFrom(tokens), 0, 2).Draw(t, "first")
			return strings.Join(append(first, rapid.SampledFrom(append(last, tokens...)).Draw(t, "last")), ".")
		})
	}
	patterns, subjects := subjectOf([]string{">"}, "a", "b", "*"), rapid.SliceOfN(subjectOf(nil, "a", "b"), 20, 20)
	rapid.Check(t, func(t *rapid.T) {
		a, b := patterns.Draw(t, "a"), patterns.Draw(t, "b")
		both, meet := intersect(a, b)
		for _, subject := range subjects.Draw(t, "subjects") {
			if s := []byte(subject); (meet && matches(s, both)) != (matches(s, a) && matches(s, b)) {
				t.Fatalf("%s and %s give %q, which is wrong for %s", a, b, both, subject)
			}
		}
	})
}
