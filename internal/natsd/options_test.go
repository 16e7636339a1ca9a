package natsd

import (
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	const users = "authorization { users: [{user: u, password: p}] }\n"
	for _, c := range []struct {
		cfg  Config
		want string // empty if the configuration is good
	}{
		{Config{}, ""},
		{Config{Listen: "localhost:0"}, ""},
		{Config{Listen: "[::1]:4222"}, ""},
		{Config{Listen: "4222"}, "give HOST:PORT"},
		{Config{Listen: "0.0.0.0:4222"}, "--allow-anonymous"},
		{Config{Listen: ":0"}, "--allow-anonymous"},
		{Config{Listen: ":4222", AllowAnonymous: true}, ""},
		{Config{Listen: ":4222", Text: users}, ""},
		{Config{Listen: ":4222", Text: users + "no_auth_user: u"}, "(clients)"},
		{Config{Listen: ":4222", Text: "accounts { $SYS { users: [{user: s, password: p}] } }"}, "(clients)"},
		{Config{HTTP: "localhost:8080"}, ""},
		{Config{HTTP: ":8080"}, "(--http)"},
		{Config{HTTP: ":8080", Text: users}, ""},
		{Config{Text: "host: 0.0.0.0"}, "(clients)"},
		{Config{Text: "websocket { port: 8080, no_tls: true }"}, ""},
		{Config{Text: "websocket { listen: 0.0.0.0:8080, no_tls: true }"}, "(websocket)"},
		{Config{Text: "mqtt { listen: 0.0.0.0:1883 }"}, "(mqtt)"},
		{Config{Text: "leafnodes { listen: 0.0.0.0:7422 }"}, "(leafnodes)"},
		{Config{Text: users + "http: 0.0.0.0:8222"}, "(monitoring)"},
		{Config{Text: users + "server_name: a, cluster { name: c, listen: 0.0.0.0:6222 }"}, "(cluster)"},
		{Config{Text: "cluster { name: c, port: 6222 }"}, "server_name"},
		{Config{Text: "prot: 4222"}, `unknown field "prot"`},
		{Config{File: "/nowhere.conf"}, "/nowhere.conf"},
		{Config{File: "a", Text: "b"}, "not both"},
		{Config{Text: "gateway { name: g, port: 7222 }"}, "gateway is not supported"},
		{Config{Text: "jetstream: disabled"}, "jetstream: disabled is not supported"},
		{Config{Text: `mappings { "a": "b" }`}, ""},
		{Config{Text: `mappings { "coppice.ch.>": "orders.>" }`}, "touches coppice.>"},
		{Config{Text: `accounts { A { jetstream: enabled, mappings { a: [{dest: coppice.inbox, weight: 50}] } } }`}, "touches coppice.>"},
		{Config{Text: "trace: true"}, "trace is not supported"},
		{Config{Text: "max_payload: 1MB"}, "raise it to 1114112"},
		{Config{Text: "accounts { A { jetstream: enabled }, B {} }"}, "several accounts"},
		{Config{Text: "accounts { A { jetstream: enabled }, B {} }", Account: "A"}, ""},
		{Config{Text: "accounts { A { jetstream: enabled }, B {} }", Account: "B"}, "add `jetstream: enabled`"},
		{Config{Text: "accounts { A { jetstream: enabled } }", Account: "C"}, "no such account"},
	} {
		err := Check(c.cfg)
		if (err == nil) != (c.want == "") || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v, want %q", c.cfg, err, c.want)
		}
	}
}

func TestRedact(t *testing.T) {
	got := Redact(`dial "nats://ann:p@ss/w@a:1",tls://token@b:2 and nats://c:3`)
	if want := `dial "nats://[redacted]@a:1",tls://[redacted]@b:2 and nats://c:3`; got != want {
		t.Errorf("got %s", got)
	}
}
