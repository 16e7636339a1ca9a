package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

func TestConnectionTakesFlagsThenVariablesThenContext(t *testing.T) {
	contexts := map[string]string{
		"work":    `{"url":"nats://127.0.0.1:1","user":"wendy","password":"w","description":"ignored"}`,
		"lab":     `{"url":"nats://127.0.0.1:2","token":"t","inbox_prefix":"_LAB"}`,
		"proxied": `{"socks_proxy":"127.0.0.1:3","url":"nats://127.0.0.1:4"}`,
		"secret":  `{"url":"nats://127.0.0.1:5","user":"sam","password":"env://PW"}`,
		"broken":  `{"url":`,
	}
	for _, c := range []struct{ name, selected, env, args, want string }{
		{name: "nothing", want: "nats://127.0.0.1:4222 :  "},
		{name: "selected context", selected: "work", want: "nats://127.0.0.1:1 wendy:w  "},
		{name: "no context", selected: "work", args: "--no-context", want: "nats://127.0.0.1:4222 :  "},
		{name: "named context", selected: "work", args: "--context lab", want: "nats://127.0.0.1:2 : t _LAB"},
		{name: "context by variable", env: "NATS_CONTEXT=lab", want: "nats://127.0.0.1:2 : t _LAB"},
		{name: "variable over context", selected: "work", env: "NATS_URL=v", want: "v wendy:w  "},
		{name: "flag over variable", env: "NATS_URL=v", args: "-s f", want: "f :  "},
		{name: "one login only", selected: "lab", env: "NATS_PASSWORD=p", args: "--user ann", want: "nats://127.0.0.1:2 ann:p  _LAB"},
		{name: "user as token", args: "-s f --user s3", want: "f : s3 "},
		{name: "unknown context", args: "--context nope", want: `no nats context "nope"`},
		{name: "context with a proxy", selected: "proxied", want: "nats://127.0.0.1:4 :   through a proxy"},
		{name: "password in a variable", selected: "secret", env: "PW=hush", want: "nats://127.0.0.1:5 sam:hush  "},
		{name: "that variable unset", selected: "secret", want: "PW"},
		{name: "a login in place of that", selected: "secret", args: "--token t", want: "nats://127.0.0.1:5 : t "},
		{name: "password over context", selected: "work", args: "--password p", want: "nats://127.0.0.1:1 wendy:p  "},
		{name: "context by a relative path", args: "--context nats/context/work.json", want: "nats://127.0.0.1:1 wendy:w  "},
		{name: "damaged context", selected: "broken", want: "is damaged"},
		{name: "password alone", args: "--password p", want: "needs a user"},
		{name: "missing file", args: "--creds /nowhere", want: "--creds"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			t.Chdir(dir)
			t.Setenv("XDG_CONFIG_HOME", dir)
			t.Setenv("NATS_CONTEXT", "")
			for _, s := range new(connectSettings).texts() {
				t.Setenv(s.variable, "")
			}
			if name, value, ok := strings.Cut(c.env, "="); ok {
				t.Setenv(name, value)
			}
			files := map[string]string{"context.txt": c.selected + "\n"}
			for name, text := range contexts {
				files["context/"+name+".json"] = text
			}
			if err := os.MkdirAll(filepath.Join(dir, "nats", "context"), 0o700); err != nil {
				t.Fatal(err)
			}
			for name, text := range files {
				if err := os.WriteFile(filepath.Join(dir, "nats", name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if got := connectOutcome(strings.Fields(c.args)); !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

// connectOutcome gives "URL user:password token prefix", or the error.
func connectOutcome(args []string) string {
	var conn connection
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	conn.addFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err.Error()
	}
	url, opts, err := conn.options()
	if err != nil {
		return err.Error()
	}
	var o nats.Options
	for _, opt := range opts {
		if err := opt(&o); err != nil {
			return err.Error()
		}
	}
	outcome := url + " " + o.User + ":" + o.Password + " " + o.Token + " " + o.InboxPrefix
	if o.CustomDialer != nil {
		outcome += " through a proxy"
	}
	return outcome
}
