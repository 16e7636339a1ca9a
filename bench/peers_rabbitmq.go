package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const rabbitConfig = `listeners.tcp.1 = %s
distribution.listener.interface = 127.0.0.1
tcp_listen_options.nodelay = true
collect_statistics_interval = 600000
log.console = true
log.file = false
`

func rabbitServer() (string, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("RABBITMQ_SERVER"), "rabbitmq-server"))
	if err != nil {
		return "", fmt.Errorf("RabbitMQ is missing (%w): run `micromamba create -p DIR -c conda-forge rabbitmq-server`, "+
			"then put DIR/bin on PATH or set RABBITMQ_SERVER to DIR/bin/rabbitmq-server", err)
	}
	return filepath.Abs(program)
}

func findRabbitMQ() error {
	_, err := rabbitServer()
	return err
}

// serveRabbitMQ runs a node with a port mapper of its own, as Erlang would otherwise leave one running on every interface.
func serveRabbitMQ(ctx context.Context, y *yard) (address string, err error) {
	program, err := rabbitServer()
	if err != nil {
		return "", err
	}
	ports, err := freePorts(3)
	if err != nil {
		return "", err
	}
	port, mapperPort, distributionPort, folder := ports[0], ports[1], ports[2], filepath.Dir(program)
	epmd, err := exec.LookPath(filepath.Join(folder, "epmd"))
	if err != nil {
		epmd = "epmd"
	}
	mapper, err := y.start(nil, epmd, "-address", "127.0.0.1", "-port", mapperPort)
	if err != nil {
		return "", err
	}
	if err := mapper.listening(ctx, mapperPort); err != nil {
		return "", err
	}
	if err := os.WriteFile(y.path("rabbitmq.conf"), fmt.Appendf(nil, rabbitConfig, loopback(port)), 0o600); err != nil {
		return "", err
	}
	d, err := y.start([]string{
		"PATH=" + folder + string(os.PathListSeparator) + os.Getenv("PATH"), "HOME=" + y.folder,
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + mapperPort, "ERL_CRASH_DUMP_SECONDS=0",
		// These reach the helper nodes that RabbitMQ starts, too.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_NODENAME=bench@localhost", "RABBITMQ_DIST_PORT=" + distributionPort,
		"RABBITMQ_CONFIG_FILE=" + y.path("rabbitmq.conf"), "RABBITMQ_CONF_ENV_FILE=" + y.path("rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + y.path("advanced.config"), "RABBITMQ_ENABLED_PLUGINS_FILE=" + y.path("plugins"),
		"RABBITMQ_MNESIA_BASE=" + y.path("rabbitmq"), "RABBITMQ_LOG_BASE=" + y.folder,
		// With input allowed, the script becomes the node and leaves no child to stop. Schedulers that spin would starve the clients.
		"RABBITMQ_ALLOW_INPUT=true", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput +sbwt none +sbwtdcpu none +sbwtdio none",
		// Its syslog client opens a socket even when unused.
		"RABBITMQ_SERVER_START_ARGS=-syslog protocol {rfc3164,udp,[{ip,{127,0,0,1}}]}",
	}, program)
	if err != nil {
		return "", err
	}
	return loopback(port), d.listening(ctx, port)
}

func dialAMQP(y *yard, address string) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.DialConfig("amqp://"+address, amqp.Config{Dial: dialBatching})
	if err != nil {
		return nil, nil, err
	}
	y.onClose(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }) // the node is stopped next
	channel, err := conn.Channel()
	return conn, channel, err
}

// startRabbitMQ gives each depot a transient queue, bound to a direct exchange by the depot's name.
func startRabbitMQ(ctx context.Context, y *yard, l *load) (version string, err error) {
	const exchange = "amq.direct"
	address, err := serveRabbitMQ(ctx, y)
	if err != nil {
		return "", err
	}
	_, subscriber, err := dialAMQP(y, address)
	if err != nil {
		return "", err
	}
	var keys []string
	for depot := range peerDepots {
		key := fmt.Sprint("d", depot)
		keys = append(keys, key)
		const durable, autoDelete, exclusive, autoAck, noLocal, noWait = false, false, true, true, false, false
		if _, err := subscriber.QueueDeclare(key, durable, autoDelete, exclusive, noWait, nil); err != nil {
			return "", err
		}
		if err := subscriber.QueueBind(key, key, exchange, noWait, nil); err != nil {
			return "", err
		}
		deliveries, err := subscriber.Consume(key, key, autoAck, exclusive, noLocal, noWait, nil)
		if err != nil {
			return "", err
		}
		go func() {
			for d := range deliveries {
				l.receive(depot, d.Body)
			}
		}()
	}
	conn, publisher, err := dialAMQP(y, address)
	if err != nil {
		return "", err
	}
	l.publish = func(depot int, payload []byte) error {
		return publisher.Publish(exchange, keys[depot], false, false, amqp.Publishing{Body: payload})
	}
	return fmt.Sprint("RabbitMQ ", conn.Properties["version"]), nil
}
