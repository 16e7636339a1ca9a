package console

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

func TestAShellReadsASnippetAsItWasMeant(t *testing.T) {
	const server = "nats://[::1]:4222"
	words := func(command string) []string {
		out, err := exec.Command(testkit.Tool(t, "sh"), "-c", `printf '%s\0' `+command).Output()
		testkit.Must(t, err)
		return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
	}
	for _, filter := range []string{"true", `name == 'O''Neill' && $header["X"] != "$(date)"`, "`Cost $` > 1", "-n > 1"} {
		all := snippetsFor(Wish{Filter: filter, Space: wire.Events}, server)
		if got := words(all[0].Code); got[3] != server || got[len(got)-1] != filter || slices.Contains(got, "--") != (filter[0] == '-') {
			t.Errorf("%s is read as %q", all[0].Code, got)
		}
		if got := words(all[2].Code); !slices.Equal(got, []string{"nats", "sub", "-s", server, wire.Where(filter)}) {
			t.Errorf("%s is read as %q", all[2].Code, got)
		}
	}
	if all := snippetsFor(Wish{Filter: "true", Space: wire.Bids}, server); len(all) != 2 || !strings.Contains(all[0].Code, "--space bids") {
		t.Errorf("a plain subscription cannot pick a space, but the snippets are %q", all)
	}
}
