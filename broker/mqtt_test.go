package broker

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/coppice-mq/coppice/internal/testkit"
	"github.com/coppice-mq/coppice/internal/wire"
)

const withMQTT = "mqtt { port: -1 }\n"

func awaitMQTT(token mqtt.Token) error {
	if !token.WaitTimeout(testkit.Patience) {
		return errors.New("MQTT has not answered")
	}
	return token.Error()
}

func connectDevice(t *testing.T, b *Broker, user string) mqtt.Client {
	t.Helper()
	server, err := b.node.Server.NATS().Varz(nil)
	testkit.Must(t, err)
	device := mqtt.NewClient(mqtt.NewClientOptions().AddBroker(fmt.Sprint("tcp://127.0.0.1:", server.MQTT.Port)).SetClientID(user).
		SetUsername(user).SetPassword("secret-" + user).SetConnectTimeout(testkit.Patience).SetAutoReconnect(false))
	// The server turns its first client away while its own streams have no leaders.
	testkit.Eventually(t, "the device to connect", func() bool { return awaitMQTT(device.Connect()) == nil })
	t.Cleanup(func() { device.Disconnect(0) })
	return device
}

func TestMQTTCrossesAClusterWithLoginsAndRetention(t *testing.T) {
	t.Parallel()
	config := withPasswords(usersByRole)
	config.Retain, config.From, config.NATS.Config = time.Hour, []string{"sensors.>"}, config.NATS.Config+withMQTT
	nodes, _ := startCluster(t, config)
	publisher, subscriber, got := connectDevice(t, nodes[0], "publisher"), connectDevice(t, nodes[1], "subscriber"), make(chan string, 10)
	testkit.Must(t, awaitMQTT(subscriber.Subscribe("coppice/where/t>20.5", 0, func(_ mqtt.Client, m mqtt.Message) { got <- string(m.Payload()) })))
	for _, node := range nodes {
		awaitSubscribers(t, node, 1)
	}
	for _, topic := range []string{"coppice/inbox", "sensors/roof", "coppice/inbox"} {
		want := fmt.Sprintf(`{"t":20.6,"on":%q}`, topic)
		testkit.Must(t, errors.Join(awaitMQTT(publisher.Publish(topic, 1, false, `{"t":20.2}`)), awaitMQTT(publisher.Publish(topic, 1, false, want))))
		testkit.Eventually(t, "the delivery", func() bool { return len(got) > 0 })
		if payload := <-got; payload != want {
			t.Fatalf("got %s, want %s", payload, want)
		}
	}
}

func TestWhatMQTTAcknowledgesWhileThereIsNoRoomIsStoredOnceThereIs(t *testing.T) {
	t.Parallel()
	config := retaining(t)
	config.NATS.Config = "jetstream { max_file_store: 4MB }\n" + withMQTT
	b := startBroker(t, config)
	js, ctx, device := durableJS(t, b), testkit.Context(t), connectDevice(t, b, "device")
	sub := subscribeStock(t, js.Conn(), wire.Where("n>0"))
	testkit.Eventually(t, "a refusal", func() bool {
		_, err := js.Publish(ctx, wire.Inbox, make([]byte, 150<<10))
		refusal, is := errors.AsType[*jetstream.APIError](err)
		return is && refusal.Code == wire.CodeFull
	})
	testkit.Must(t, awaitMQTT(device.Publish("coppice/inbox", 1, false, `{"n":1}`)))
	testkit.Eventually(t, "the device to be cut off", func() bool {
		_, cut := b.node.Server.CutOffs()
		return len(cut) == 1 && strings.Contains(cut[0].Reason, "no room")
	})
	inbox, err := js.Stream(ctx, wire.InboxStream)
	testkit.Must(t, errors.Join(err, inbox.Purge(ctx)))
	expectStock(t, sub, `{"n":1}`)
	publish(t, connectClient(t, b), `{"n":2}`)
	expectStock(t, sub, `{"n":2}`)
}
