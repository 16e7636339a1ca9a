package source

import (
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestAFilterNarrowsTheSubjects(t *testing.T) {
	for source, want := range map[string]string{
		`$subject == "orders.eu" && total > 1`:                                "orders.eu",
		`$subject in ["b.x", "a.y"]`:                                          "a.y b.x",
		`$subject startsWith "orders.eu."`:                                    "orders.eu.>",
		`$subject startsWith "orders.eu"`:                                     "orders.>",
		`$subject >= "a.b.1" && $subject < "a.b.5"`:                           "a.b.>",
		`$subject >= "a.b" && $subject <= "a/"`:                               "",
		`$subject startsWith "a." && n == 1 || $subject == "a.b" && n == 2`:   "a.>",
		`$subject startsWith "a.b." && n == 1 || $subject == "a.b" && n == 2`: "a.b a.b.>",
		`$subject == "a" || total > 1`:                                        "",
		`$subject != "a.b"`:                                                   "",
		`!($subject startsWith "a.")`:                                         "",
		`$subject startsWith "orders"`:                                        "",
		`$subject == "a.*" || $subject == "a.b"`:                              "",
		`$subject == "a b"`:                                                   "",
		`$subject == ""`:                                                      "",
		`lower($subject) == "a.b"`:                                            "",
		`subject == "a.b"`:                                                    "",
	} {
		f, err := filter.Parse(source)
		testkit.Must(t, err)
		if got := strings.Join(Subjects(f), " "); got != want {
			t.Errorf("%s reads %q, want %q", source, got, want)
		}
	}
}
