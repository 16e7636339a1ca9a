package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"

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
	succeed(t, "-s", n.url, "interest", "add", "all", "true")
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
	js, counts := durableJS(t, n), map[durableNumbered]int{}
	testkit.Eventually(t, "every acknowledged message", func() bool {
		succeed(t, "-s", n.url, "pub", `{"p":-1}`)
		for _, m := range durableDrain(t, js, "all") {
			counts[m]++
		}
		return len(counts) == 200
	})
	for m, count := range counts {
		if m.P == 0 && count > 1 {
			t.Fatalf("%+v was stored %d times", m, count)
		}
	}
}
