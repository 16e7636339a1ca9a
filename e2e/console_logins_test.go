package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/nats-io/nats.go"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

// consoleSignIn uses a site with logins over TLS, whose one link is down.
func consoleSignIn(t *testing.T, tab *consoleTab, _ *node) {
	text, err := os.ReadFile(filepath.Join(testkit.Root(t), "configs", "logins.yaml"))
	testkit.Must(t, err)
	cert, key := testkit.NewAuthority(t).Issue(t, "console")
	text = append(text, "https: {cert_file: "+strconv.Quote(cert)+", key_file: "+strconv.Quote(key)+"}\n"...)
	text = []byte(strings.Replace(string(text), "authorization {", "authorization { timeout: 60", 1))
	config := configFile(t, "%s", text)
	n := serve(t, "--config", config, "--retain", "1h", "--peer", "nats://"+testkit.Address(t))
	operator, err := client.Connect(n.url, nats.UserInfo("operator", "change-me-1"))
	testkit.Must(t, err)
	defer operator.Close()
	ctx := testkit.Context(t)
	_, err = operator.AddView(ctx, client.View{Name: "vans", Key: []string{"van"}})
	testkit.Must(t, err)
	_, err = operator.AddDurable(ctx, client.Durable{Name: "secret", Filter: "true"})
	testkit.Must(t, err)
	publish := func() {
		for _, van := range []string{`{"van":1,"city":"Cork"}`, `{"van":2,"city":"Dublin"}`} {
			testkit.Must(t, operator.Publish(ctx, []byte(van), nil))
		}
		testkit.Must(t, operator.Flush(ctx))
	}
	publish()

	signIn := func(user, password string) {
		tab.paste("#user", user)
		tab.paste("#password", password)
		tab.press("\r")
	}
	// Each page must say what it withholds, and offer nothing that the broker would refuse.
	visitAll := func(user string, texts ...string) {
		tab.shows("#who", "as "+user)
		for i, text := range texts {
			tab.press(kb.Escape + strconv.Itoa(i+1))
			tab.shows("main", text)
			tab.await("!document.querySelector('#trouble').textContent && (%t || !document.querySelector('form'))", user == "checkout")
			tab.await(`!/Nobody has|has no links|secret|Cork/.test(document.querySelector("main").textContent)`)
			if user == "dublin" {
				tab.await(`!/\b0\/s|Sorted|coppice\.where|coppice pub/.test(document.querySelector("main").textContent)`)
				tab.photograph("bounded-" + strconv.Itoa(i+1))
			}
		}
	}

	tab.do(chromedp.Navigate(strings.Replace(n.http, "http:", "https:", 1)))
	signIn("checkout", "wrong")
	tab.shows(".sign-in .problem", "not a user and password")
	tab.photograph("sign-in")
	signIn("checkout", "change-me-2")
	const role = "needs the subscriber role"
	visitAll("checkout", role, role, role, "You have declared no interest", role, "No other site is in reach", "Labels, with commas", "No open offers")
	tab.enter("#sign-out")
	tab.await("document.querySelector('#password') && !document.querySelector('nav a')")
	tab.do(chromedp.Reload())

	snippets := map[string]*process{}
	signIn("analytics", "change-me-3")
	consoleRunSnippets(t, tab, snippets, "analytics", "change-me-3", "filter?q=van == 2", "coppice", "Go", "nats", "Node", "Python")
	succeed(t, "object", "put", "-s", n.url, "--user", "operator", "--password", "change-me-1", configFile(t, "chart"))
	tab.visit("objects")
	consoleDownload(t, tab, []byte("chart"))
	tab.enter("#sign-out")

	signIn("dublin", "change-me-4")
	visitAll("dublin", "are withheld", "Type a filter", "1 record matches within your login's filter", "Your interests", "You have no durable interests",
		"No other site is in reach", "None that you may see", "You have no tasks")
	consoleRunSnippets(t, tab, snippets, "dublin", "change-me-4", "filter?q=van > 0", "coppice", "Go", "Node", "Python")
	tab.photograph("bounded-snippet")
	consoleRunSnippets(t, tab, snippets, "dublin", "change-me-4", "views?q=van > 0", "coppice")
	for name, p := range snippets {
		testkit.Eventually(t, name+" to print a match", func() bool {
			if publish(); !p.running() {
				t.Fatalf("%s has exited", name)
			}
			return strings.Contains(p.stdout.String(), `{"van":2,"city":"Dublin"}`)
		})
		if strings.Contains(p.stdout.String(), "Cork") {
			t.Errorf("%s printed %s", name, p.stdout.String())
		}
	}

	testkit.Must(t, os.WriteFile(config, []byte(strings.Replace(string(text), "change-me-4", "changed", 1)), 0o600))
	n.signal(syscall.SIGHUP)
	tab.shows(".sign-in", "Your session has ended")
	tab.lacks("body", "Dublin")
}

// consoleRunSnippets starts each snippet that a page offers, exactly as it is shown.
func consoleRunSnippets(t *testing.T, tab *consoleTab, started map[string]*process, user, password, page string, want ...string) {
	const buttons = ".snippets .switch button"
	tab.shows("#who", "as "+user)
	tab.visit(page)
	tab.shows("#snippet", "--user "+user)
	tab.shows(".snippets .note", "NATS_PASSWORD")
	if got := tab.texts(buttons); !slices.Equal(got, want) {
		t.Fatalf("%s is offered %q, want %q", user, got, want)
	}
	for _, name := range want {
		tab.click(buttons, name, 1)
		tab.shows(buttons+"[aria-pressed=true]", name)
		code := tab.texts("#snippet")[0]
		command, runs := consoleCommand(t, name, code)
		if runs {
			started[user+"'s "+name+" for "+page] = consoleShell(t, command, "NATS_PASSWORD="+password)
		}
	}
}

// consoleCommand returns the command that runs a snippet. Python's is only parsed where the package nats-py is absent.
func consoleCommand(t *testing.T, language, code string) (command string, runs bool) {
	folder := t.TempDir()
	save := func(name string) string {
		testkit.Must(t, os.WriteFile(filepath.Join(folder, name), []byte(code), 0o600))
		return filepath.Join(folder, name)
	}
	mustRun := func(program string, args ...string) {
		if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s\n%s", program, err, out, code)
		}
	}
	switch language {
	case "Go":
		mustRun("go", "build", "-ldflags=-w", "-o", filepath.Join(folder, "main"), save("main.go"))
		return filepath.Join(folder, "main"), true
	case "Node":
		modules := filepath.Join(testkit.Root(t), "e2e", "node_modules")
		if _, err := os.Stat(modules); err != nil {
			testkit.Missing(t, "the NATS client for Node is absent; run `npm ci` in e2e")
		}
		testkit.Must(t, os.Symlink(modules, filepath.Join(folder, "node_modules")))
		return testkit.Tool(t, "node") + " " + save("main.mjs"), true
	case "Python":
		python, err := exec.LookPath("python3")
		if err == nil && exec.Command(python, "-c", "import nats").Run() == nil {
			return python + " -u " + save("main.py"), true
		}
		if t.Log("Python's snippet is not run, for want of python3 with nats-py"); err == nil {
			mustRun(python, "-m", "py_compile", save("main.py"))
		}
		return "", false
	case "nats":
		testkit.Tool(t, "nats")
	}
	return code, true
}
