package broker

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/internal/testkit"
)

// servedName asks for the console over TLS as the admin, and returns the name in the certificate.
func servedName(t *testing.T, b *Broker, authority *testkit.Authority) string {
	t.Helper()
	pem, err := os.ReadFile(authority.File)
	testkit.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, strings.Replace(b.HTTPURL(), "http:", "https:", 1), nil)
	testkit.Must(t, err)
	request.SetBasicAuth("admin", "secret-admin")
	response, err := transport.RoundTrip(request)
	if err != nil {
		return ""
	}
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		t.Errorf("over TLS: status %d", response.StatusCode)
	}
	return response.TLS.PeerCertificates[0].Subject.CommonName
}

func TestTheHTTPPortServesTLSBesidePlainHTTP(t *testing.T) {
	t.Parallel()
	authority, config := testkit.NewAuthority(t), withPasswords(usersByRole)
	config.Listen, config.HTTP = "127.0.0.1:0", "127.0.0.1:0"
	b := startBroker(t, config)
	silent, err := net.Dial("tcp", strings.TrimPrefix(b.HTTPURL(), "http://"))
	testkit.Must(t, err)
	defer silent.Close()
	if name := servedName(t, b, authority); name != "" {
		t.Errorf("with no certificate it served that of %s", name)
	}
	for _, name := range []string{"first", "renewed"} {
		config.HTTPS.CertFile, config.HTTPS.KeyFile = authority.Issue(t, name)
		testkit.Must(t, b.Reload(config))
		if got := servedName(t, b, authority); got != name {
			t.Errorf("it served the certificate of %q, want %q", got, name)
		}
	}
	for key, want := range map[string]string{"": "go together", "absent.key": "absent.key", authority.File: "a certificate and its key"} {
		config.HTTPS.KeyFile = key
		if err := b.Reload(config); err == nil || !strings.Contains(err.Error(), want) || servedName(t, b, authority) != "renewed" {
			t.Errorf("with the key %q: %v", key, err)
		}
	}
	if status, _ := consoleAsk(t, b, "admin", "GET /", ""); status != http.StatusOK {
		t.Errorf("plain HTTP on loopback: status %d", status)
	}
	b.Close() // must not wait for the silent connection
}

func TestTheHTTPPortHasTheNATSCertificateUnlessItHasItsOwn(t *testing.T) {
	t.Parallel()
	authority := testkit.NewAuthority(t)
	withTLS := func(name string) Config {
		config := withPasswords(usersByRole)
		cert, key := authority.Issue(t, name)
		config.Listen, config.HTTP = "127.0.0.1:0", "127.0.0.1:0"
		config.NATS.Config += fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true }", cert, key, authority.File)
		return config
	}
	b := startBroker(t, withTLS("first"))
	names := []string{servedName(t, b, authority)}
	own := withTLS("unused")
	own.HTTPS.CertFile, own.HTTPS.KeyFile = authority.Issue(t, "own")
	for _, config := range []Config{own, withTLS("renewed")} {
		testkit.Must(t, b.Reload(config))
		names = append(names, servedName(t, b, authority))
	}
	if got := strings.Join(names, " "); got != "first own renewed" {
		t.Errorf("it served the certificates of %q", names)
	}
}

// The requests are handed to the broker in the process, as if from another machine.
func TestNoPasswordIsTakenInTheClearFromAnotherMachine(t *testing.T) {
	t.Parallel()
	var own HTTPSConfig
	own.CertFile, own.KeyFile = testkit.NewAuthority(t).Issue(t, "broker")
	start := func(config Config) (*Broker, Config) {
		config.Listen, config.HTTP = "127.0.0.1:0", "127.0.0.1:0"
		return startBroker(t, config), config
	}
	ask := func(b *Broker, method, url string, headers ...string) *httptest.ResponseRecorder {
		request, response := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
		request.Header.Set("X-Forwarded-For", "127.0.0.1")
		if len(headers) > 0 {
			request.Header.Set(headers[0], headers[1])
		}
		b.answerHTTP(response, request)
		return response
	}
	password := []string{"Authorization", "Basic YWRtaW46c2VjcmV0LWFkbWlu"} // the admin's

	b, config := start(withPasswords(usersByRole))
	for _, c := range []struct {
		https   HTTPSConfig
		url     string
		headers []string
		want    int
	}{
		{HTTPSConfig{}, "http://localhost/", nil, 403},
		{HTTPSConfig{}, "http://localhost/", password, 403},
		{HTTPSConfig{}, "http://localhost/objects/a", password, 403},
		{HTTPSConfig{}, "http://localhost/metrics", password, 403},
		{HTTPSConfig{}, "http://localhost/metrics", nil, 200},
		{HTTPSConfig{}, "http://localhost/healthz", nil, 200},
		{own, "http://localhost/livez", nil, 200},
		{own, "http://localhost/objects/a?site=b", nil, 307},
		{own, "http://localhost/", password, 403},
		{own, "http://localhost/", []string{"X-Forwarded-Proto", "https"}, 403},
		{own, "https://localhost/", nil, 401},
		{own, "https://localhost/", password, 200},
		{HTTPSConfig{Proxy: true}, "http://localhost/", nil, 401},
		{HTTPSConfig{Proxy: true}, "http://localhost/", password, 200},
	} {
		if config.HTTPS != c.https {
			config.HTTPS = c.https
			testkit.Must(t, b.Reload(config))
		}
		got := ask(b, http.MethodGet, c.url, c.headers...)
		if got.Code != c.want || got.Code == 307 && got.Header().Get("Location") != strings.Replace(c.url, "http:", "https:", 1) {
			t.Errorf("%s with %q under %+v: status %d, want %d: %.200s", c.url, c.headers, c.https, got.Code, c.want, got.Body)
		}
	}

	b, _ = start(Config{NATS: NATSConfig{Config: "authorization { token: hush }"}})
	if got := ask(b, http.MethodGet, "http://localhost/", "Authorization", "Bearer hush"); got.Code != 403 || !strings.Contains(got.Body.String(), "--behind-proxy") {
		t.Errorf("a token: status %d: %s", got.Code, got.Body)
	}

	config = withPasswords(usersByRole)
	config.AllowAnonymous, config.NATS.Config = true, config.NATS.Config+"no_auth_user: subscriber"
	b, _ = start(config)
	cookie := ask(b, http.MethodPost, "https://localhost/console/sign-in", password...).Header().Get("Set-Cookie")
	session := []string{"Cookie", strings.Split(cookie, ";")[0]}
	for url, want := range map[string]string{"https://localhost/console/who": `"user":"admin"`, "http://localhost/console/who": `"signed_in":false,"may_sign_in":false`} {
		if got := ask(b, http.MethodPost, url, session...).Body.String(); !strings.Contains(got, want) {
			t.Errorf("%s with a session: %s", url, got)
		}
	}

	b, _ = start(Config{AllowAnonymous: true})
	if got := ask(b, http.MethodGet, "http://localhost/", password...); got.Code != 200 {
		t.Errorf("with no logins, a proxy's own password: status %d", got.Code)
	}
}
