package broker

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"
	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v3"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/testkit/record"
	"github.com/coppice-mq/coppice/internal/version"
	"github.com/coppice-mq/coppice/internal/wire"
)

// monitoringLabels returns the labels of each metric that the brokers have registered, whether or not it has a value yet.
func monitoringLabels(t *testing.T, brokers ...*Broker) map[string][]string {
	described := regexp.MustCompile(`fqName: "(coppice_\w+)".*variableLabels: \{(.*)\}\}$`)
	descriptions := make(chan *prometheus.Desc, 10_000)
	for _, b := range brokers {
		b.registry.Describe(descriptions)
	}
	close(descriptions)
	labels := map[string][]string{}
	for description := range descriptions {
		if found := described.FindStringSubmatch(description.String()); found != nil {
			labels[found[1]] = strings.FieldsFunc(found[2], func(r rune) bool { return r == ',' })
		}
	}
	if len(labels) == 0 {
		t.Fatal("found no metrics")
	}
	return labels
}

// monitoringQueries returns each query of the alert rules and the dashboard, followed by the texts that quote its labels.
func monitoringQueries(t *testing.T) (queries []string) {
	var rules struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	read := func(name string) []byte {
		text, err := os.ReadFile(filepath.Join("..", "configs", "monitoring", name))
		testkit.Must(t, err)
		return text
	}
	testkit.Must(t, yaml.Unmarshal(read("alerts.yaml"), &rules))
	testkit.Must(t, json.Unmarshal(read("grafana.json"), &dashboard))
	for _, group := range rules.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, rule.Expr+" "+rule.Annotations.Summary)
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	return queries
}

// The alert rules and the dashboard are checked here too, because it takes a cluster to see every metric.
func TestMetricsAreAsRecorded(t *testing.T) {
	t.Parallel()
	cluster, _ := startCluster(t, Config{})
	// Nothing listens at the address to attach to, which only delays the start.
	labels := monitoringLabels(t, cluster[0], startBroker(t, Config{Retain: time.Hour, Attach: testkit.Address(t), FromStream: []string{"ORDERS"}}))

	var lines []string
	for name, own := range labels {
		lines = append(lines, name+"{"+strings.Join(own, ",")+"}")
	}
	record.Check(t, "metrics", lines)

	// Each of these takes its values from the code, the config or the linked sites, and never from a client.
	bounded := []string{"space", "subject", "code", "by", "peer", "direction", "kind", "side", "outcome", "event", "stream"}
	for name, own := range labels {
		for _, label := range own {
			// Only so many durable interests are named, however many there are, and views.max bounds the views.
			capped := (strings.HasPrefix(name, "coppice_durable_") || strings.HasPrefix(name, "coppice_view_")) && (label == "owner" || label == "name")
			capped = capped || name == "coppice_messages_opaque_total" && label == "type" // the sorter names only the first few
			if !slices.Contains(bounded, label) && !capped {
				t.Errorf("%s has the label %s; list it here if its values are bounded", name, label)
			}
		}
	}

	metric := regexp.MustCompile(`coppice_\w+`)
	label := regexp.MustCompile(`by \(([\w, ]+)\)|(\w+)=~?"|\$labels\.(\w+)|\{\{(\w+)\}\}`)
	queries := strings.Join(monitoringQueries(t), "\n")
	for query := range strings.Lines(queries) {
		known := []string{"job", "instance", "site"} // Prometheus adds these
		for _, name := range metric.FindAllString(query, -1) {
			own, exists := labels[name]
			if known = append(known, own...); !exists {
				t.Errorf("there is no metric %s: %s", name, query)
			}
		}
		for _, found := range label.FindAllStringSubmatch(query, -1) {
			for name := range strings.SplitSeq(strings.Join(found[1:], ""), ", ") {
				if !slices.Contains(known, name) {
					t.Errorf("there is no label %s: %s", name, query)
				}
			}
		}
	}
	for _, part := range []string{"messages", "tree", "durable", "lease", "link", "feed", "object", "market"} {
		if !strings.Contains(queries, "coppice_"+part+"_") {
			t.Errorf("nothing watches coppice_%s_*", part)
		}
	}
}

func TestEveryServiceCanBeDiscovered(t *testing.T) {
	t.Parallel()
	nc := connectStock(t, startBroker(t, Config{Retain: time.Hour}))
	replies, err := nc.SubscribeSync(nc.NewInbox())
	testkit.Must(t, err)
	testkit.Must(t, nc.PublishRequest("$SRV.INFO", replies.Subject, nil))
	missing := []string{
		wire.StatusSubject, wire.DeclareSubject, wire.TreeSubject, wire.DurableAddSubject, wire.AgreementSubject, wire.ObjectList, wire.MarketPostSubject,
	}
	for len(missing) > 0 {
		var info micro.Info
		testkit.Must(t, json.Unmarshal(nextStock(t, replies).Data, &info))
		if !strings.HasPrefix(info.Name, "coppice-") || info.Version != version.Semantic() || info.Description == "" {
			t.Errorf("a service says %+v", info)
		}
		for _, endpoint := range info.Endpoints {
			missing = slices.DeleteFunc(missing, func(subject string) bool { return subject == endpoint.Subject })
		}
	}
}
