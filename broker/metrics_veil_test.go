package broker

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestMetricsNameADurableInterestOrAViewOnlyToItsOwnerAndAdmins(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Retain, config.HTTP = time.Hour, "127.0.0.1:0"
	b := startBroker(t, config)
	durableAdd(t, connectClient(t, b, passwordOf("subscriber")...), client.Durable{Name: "takeover", Filter: "true"})
	addView(t, connectClient(t, b, passwordOf("subscriber")...), client.View{Name: "takeover", Key: []string{"id"}})
	for user, sees := range map[string]bool{"": false, "bounded": false, "subscriber": true, "admin": true} {
		request, err := http.NewRequestWithContext(testkit.Context(t), http.MethodGet, b.HTTPURL()+"/metrics", nil)
		testkit.Must(t, err)
		if request.Close = true; user != "" {
			request.SetBasicAuth(user, "secret-"+user)
		}
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		body, err := io.ReadAll(response.Body)
		response.Body.Close()
		testkit.Must(t, err)
		if text := string(body); !strings.Contains(text, "coppice_durable_backlog_messages{") || !strings.Contains(text, "coppice_view_keys{") ||
			strings.Contains(text, "takeover") != sees {
			t.Errorf("%q should see the name: %t", user, sees)
		}
	}
}
