package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

type device struct {
	mqtt.Client
	t *testing.T
}

func connectDevice(t *testing.T, address, name string) device {
	t.Helper()
	d := device{mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tcp://" + address).SetClientID(name).
		SetUsername("app").SetPassword("hush-hush").SetConnectTimeout(testkit.Patience).SetAutoReconnect(false)), t}
	d.await(d.Connect())
	t.Cleanup(func() { d.Disconnect(0) })
	return d
}

func (d device) await(token mqtt.Token) {
	d.t.Helper()
	if !token.WaitTimeout(testkit.Patience) || token.Error() != nil {
		d.t.Fatalf("MQTT: %v", token.Error())
	}
}

// listen returns what says which payloads have come on a topic.
func (d device) listen(topic string, qos byte) (received func() []string) {
	var mu sync.Mutex
	var payloads []string
	d.await(d.Subscribe(topic, qos, func(_ mqtt.Client, m mqtt.Message) {
		mu.Lock()
		defer mu.Unlock()
		payloads = append(payloads, string(m.Payload()))
	}))
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(payloads)
	}
}

func TestMQTTSubscribersGetWhatTheyTypedAtEachQoS(t *testing.T) {
	t.Parallel()
	for _, retain := range []string{"0s", "1h"} {
		t.Run("retain "+retain, func(t *testing.T) {
			t.Parallel()
			address := testkit.Address(t)
			serve(t, "--retain", retain, "--config", configFile(t, appLogin, "mqtt { listen: "+address+" }"))
			const last = `{"room":{"t":99},"path":"a/b+#.c"}`
			var listeners []func() []string
			for qos := range byte(3) {
				listeners = append(listeners, connectDevice(t, address, fmt.Sprint("listener", qos)).listen("coppice/where/room.t>20.5", qos))
			}
			d := connectDevice(t, address, "publisher")
			escaped := d.listen("coppice/where/"+strings.TrimPrefix(wire.Where(`path == "a/b+#.c"`), wire.WherePrefix), 1)
			var want []string
			for qos := range byte(3) {
				want = append(want, fmt.Sprintf(`{"room":{"t":2%d.6}}`, qos))
				d.await(d.Publish("coppice/inbox", qos, false, `{"room":{"t":20.2}}`))
				d.await(d.Publish("coppice/inbox", qos, false, want[qos]))
			}
			d.await(d.Publish("coppice/inbox", 1, false, last))
			for qos, received := range append(listeners, escaped) {
				testkit.Eventually(t, "the last message", func() bool { return slices.Contains(received(), last) })
				if got := received(); qos < 3 && !slices.Equal(got, append(want, last)) || qos == 3 && len(got) != 1 {
					t.Errorf("subscriber %d got %q", qos, got)
				}
			}
			slashed := d.listen(`coppice/where/path=="a/b"`, 0)
			testkit.Eventually(t, "the refusal", func() bool { return len(slashed()) == 1 && strings.Contains(slashed()[0], "%2F") })
		})
	}
}

func TestWhatMQTTAcknowledgedSurvivesAKillAndIsNotRepeatedByAStop(t *testing.T) {
	t.Parallel()
	address := testkit.Address(t)
	n := serve(t, "--retain", "1h", "--from", "sensors.>", "--config", configFile(t, "nats: {config: 'mqtt { listen: %s }'}", address))
	burst := func(round int) {
		d := connectDevice(t, address, "device")
		var tokens []mqtt.Token
		for i := range 100 {
			tokens = append(tokens, d.Publish([]string{"coppice/inbox", "sensors/roof"}[i%2], 1, false, fmt.Sprintf(`{"p":%d,"n":%d}`, round, i)))
		}
		for _, token := range tokens {
			d.await(token)
		}
	}
	burst(0)
	n.signal(syscall.SIGTERM)
	n.wait()
	n.restart()
	burst(1)
	n.restart()

	// What the door may have missed is stored again a moment after the start, so it is waited for.
	consumer, err := durableJS(t, n).OrderedConsumer(testkit.Context(t), wire.InboxStream, jetstream.OrderedConsumerConfig{})
	testkit.Must(t, err)
	stored, err := consumer.Messages()
	testkit.Must(t, err)
	defer stored.Stop()
	for seen := map[durableNumbered]bool{}; len(seen) < 200; {
		msg, err := stored.Next(jetstream.NextMaxWait(testkit.Patience))
		if err != nil {
			t.Fatalf("%d of 200 acknowledged messages are stored: %v", len(seen), err)
		}
		var m durableNumbered
		if testkit.Must(t, json.Unmarshal(msg.Data(), &m)); m.P == 0 && seen[m] {
			t.Fatalf("%+v was stored again after a stop", m)
		}
		seen[m] = true
	}
}
