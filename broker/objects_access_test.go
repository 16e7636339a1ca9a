package broker

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/folders"
	"github.com/coppice-mq/coppice/internal/wire"
	"github.com/coppice-mq/coppice/internal/wire/operator"
	"github.com/coppice-mq/coppice/odn"
)

func objectDownload(t *testing.T, b *Broker, user, name string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, b.HTTPURL()+"/objects/"+name, nil)
	testkit.Must(t, err)
	if request.Close = true; user != "" {
		request.SetBasicAuth(user, "secret-"+user)
	}
	response, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(body)
}

func TestObjectsUnderLogins(t *testing.T) {
	t.Parallel()
	config := withPasswords(map[string]User{
		"admin": {Roles: []string{"admin"}}, "ada": {Roles: []string{"publisher"}}, "bob": {Roles: []string{"publisher"}},
		"reader": {Roles: []string{"subscriber"}}, "guest": {Roles: []string{"subscriber"}, Filter: `"public" in labels`},
	})
	config.HTTP = "127.0.0.1:0"
	ctx, b := testkit.Context(t), startBroker(t, config)
	as := func(user string) *objectSite {
		return &objectSite{t: t, Client: connectClient(t, b, passwordOf(user)...)}
	}
	admin, ada, bob, reader, guest := as("admin"), as("ada"), as("bob"), as("reader"), as("guest")

	if info := ada.put("open", []byte("open"), "public"); info.Author != "ada" {
		t.Fatalf("the author is %q", info.Author)
	}
	ada.put("closed", []byte("closed"), "private")
	_, err := bob.PutObject(ctx, client.ObjectPut{Name: "open"}, strings.NewReader("mine"))
	objectRefused(t, err, wire.CodeForbidden, "another user")
	_, err = bob.RemoveObject(ctx, client.ObjectName{Name: "open"})
	objectRefused(t, err, wire.CodeForbidden, "another user")
	_, err = bob.LabelObject(ctx, client.ObjectName{Name: "closed"}, []string{"public"}, nil)
	objectRefused(t, err, wire.CodeForbidden, "another user")

	reader.reads("closed", []byte("closed"))
	reader.followLabel("private")
	_, err = reader.Follow(ctx, client.Follow{Label: "x", To: t.TempDir()})
	objectRefused(t, err, wire.CodeForbidden, "admin")
	_, err = guest.Unfollow(ctx, client.Follow{Label: "private"})
	objectRefused(t, err, wire.CodeNotFound, "no such follow")

	guest.lists("open 1 whole")
	_, err = guest.get("closed")
	objectRefused(t, err, wire.CodeNotFound, "no object")
	classes, err := operator.ListObjectClasses(ctx, guest)
	if status := guest.status(); err != nil || len(classes.Labels) != 1 || status.Objects != 1 || len(status.Follows)+len(status.Groups) > 0 {
		t.Fatalf("a bounded user is shown %v and %v (%v)", classes, status, err)
	}

	for _, c := range []struct {
		user, name string
		code       int
	}{
		{"", "open", http.StatusUnauthorized}, {"ada", "open", http.StatusForbidden}, {"reader", "closed", http.StatusOK},
		{"guest", "open", http.StatusOK}, {"guest", "closed", http.StatusNotFound},
	} {
		if code, body := objectDownload(t, b, c.user, c.name); code != c.code || code == http.StatusOK && body != c.name {
			t.Errorf("%q gets %s with status %d: %s", c.user, c.name, code, body)
		}
	}
	// An old version is read under the labels that it had, and those that the object has now.
	ada.put("open", []byte("hidden"), "private")
	ada.put("closed", []byte("shown"), "public")
	for _, name := range []string{"open", "closed"} {
		_, err = guest.OpenObjectVersion(ctx, client.ObjectName{Name: name}, 1)
		if code, _ := objectDownload(t, b, "guest", name+"?version=1"); err == nil || code != http.StatusNotFound {
			t.Errorf("a bounded user asks for the old %s, and gets %v and status %d", name, err, code)
		}
	}
	if versions, err := guest.ObjectVersions(ctx, client.ObjectName{Name: "closed"}); err != nil || len(versions) != 1 {
		t.Errorf("a bounded user is shown %v (%v)", versions, err)
	}
	_, err = bob.RestoreObject(ctx, client.ObjectName{Name: "open"}, 1)
	objectRefused(t, err, wire.CodeForbidden, "another user")
	admin.remove("open")
}

func TestALabelFromAnotherSiteOpensNoObjectToIt(t *testing.T) {
	t.Parallel()
	a := startObjectSiteWith(t, Config{Site: "a", Objects: odn.Config{Links: map[string]odn.LinkConfig{"b": {See: `"x/public" in labels`}}}})
	b := startObjectSite(t, "b", a.url()).followLabel("x")
	a.put("doc", []byte("public"), "x/public")
	b.lists("doc 1 whole")
	a.put("doc", []byte("secret"), "x/secret")
	b.relabel("doc", []string{"x/public"}, nil)
	testkit.Eventually(t, "the label to reach the home", func() bool { return a.list()[0].LabelledBy != nil })
	a.put("last", nil, "x/public")
	b.lists("doc 1 whole", "last 1 whole")
}

func TestObjectsAreServedByEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	nodes, _ := startCluster(t, Config{Site: "site", HTTP: "127.0.0.1:0"})
	content := objectBytes(1, 600<<10)
	out, first := t.TempDir(), &objectSite{t: t, Client: connectClient(t, nodes[0])}
	first.follow(client.Follow{Label: "x", To: out}).put("doc", content, "x")
	objectFileHolds(t, filepath.Join(out, "doc"), string(content))
	var rest []*Broker
	var holder *Broker
	for _, b := range nodes {
		if code, body := objectDownload(t, b, "", "doc"); code != http.StatusOK || body != string(content) {
			t.Fatalf("a node answers with status %d and %d bytes", code, len(body))
		}
		if holder == nil && b.node.Cluster.Holds() {
			holder = b
		} else {
			rest = append(rest, b)
		}
	}
	if holder != nil {
		holder.Close()
	}
	testkit.Eventually(t, "another node to take the objects over", func() bool {
		code, body := objectDownload(t, rest[0], "", "doc")
		return code == http.StatusOK && body == string(content)
	})

	// The new holder knows the files that the last one wrote.
	next := connectClient(t, rest[0])
	testkit.Eventually(t, "the next version to be stored", func() bool {
		_, err := next.PutObject(testkit.Context(t), client.ObjectPut{Name: "doc"}, strings.NewReader("next"))
		return err == nil
	})
	objectFileHolds(t, filepath.Join(out, "doc"), "next")
	testkit.Eventually(t, "no other file to be there", func() bool { return len(folders.Take(out)) == 2 })
}
