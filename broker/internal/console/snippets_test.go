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
		all, err := recipe{Wish: Wish{Filter: filter, Space: wire.Events}, Server: server, Where: wire.Where(filter)}.snippets()
		testkit.Must(t, err)
		if got := words(all[0].Code); got[3] != server || got[len(got)-1] != filter || slices.Contains(got, "--") != (filter[0] == '-') {
			t.Errorf("%s is read as %q", all[0].Code, got)
		}
		if got := words(all[2].Code); !slices.Equal(got, []string{"nats", "sub", "-s", server, wire.Where(filter)}) {
			t.Errorf("%s is read as %q", all[2].Code, got)
		}
	}
	all, err := recipe{Wish: Wish{Filter: "true", Space: wire.Bids}, Server: server}.snippets()
	testkit.Must(t, err)
	for _, snippet := range all {
		if !strings.Contains(snippet.Code, "bids") {
			t.Errorf("%s does not pick the space:\n%s", snippet.Name, snippet.Code)
		}
	}
}
