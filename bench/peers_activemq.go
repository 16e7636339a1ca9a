package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// activeMQConfig turns off all that routing does not need. With no limit on pending messages, a topic drops none.
const activeMQConfig = `<beans xmlns="http://www.springframework.org/schema/beans" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
  http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="bench" persistent="false" useJmx="false"
    advisorySupport="false" enableStatistics="false">
    <destinationPolicy><policyMap><policyEntries>
      <policyEntry topic="jobs" producerFlowControl="false" enableAudit="false" expireMessagesPeriod="0"/>
    </policyEntries></policyMap></destinationPolicy>
    <transportConnectors><transportConnector uri="stomp://%s?transport.ioBufferSize=65536"/></transportConnectors>
  </broker>
</beans>`

func activeMQHome() string { return cmp.Or(os.Getenv("ACTIVEMQ_HOME"), "/usr/share/activemq") }

func activeMQJar() string { return filepath.Join(activeMQHome(), "bin", "activemq.jar") }

func findActiveMQ() error {
	_, err := os.Stat(activeMQJar())
	if err == nil {
		_, err = exec.LookPath("java")
	}
	if err != nil {
		return fmt.Errorf("ActiveMQ is missing (%w): run `apt-get install activemq`, or set ACTIVEMQ_HOME to where it is unpacked", err)
	}
	return nil
}

// startActiveMQ gives each depot a selector on one topic. Selectors cannot read a payload, so the depot is a header too.
func startActiveMQ(ctx context.Context, y *yard, l *load) (version string, err error) {
	ports, err := freePorts(1)
	if err != nil {
		return "", err
	}
	address, config := loopback(ports[0]), y.path("activemq.xml")
	if err := os.WriteFile(config, fmt.Appendf(nil, activeMQConfig, address), 0o600); err != nil {
		return "", err
	}
	d, err := y.start(nil, "java", "-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dactivemq.home="+activeMQHome(), "-Dactivemq.base="+y.folder, "-Dactivemq.conf="+y.folder, "-Dactivemq.data="+y.folder,
		"-jar", activeMQJar(), "start", "xbean:file:"+config)
	if err != nil {
		return "", err
	}
	if err := d.listening(ctx, ports[0]); err != nil {
		return "", err
	}
	subscriber, err := dialSTOMP(y, address)
	if err != nil {
		return "", err
	}
	for depot := range peerDepots {
		headers := fmt.Sprintf("id:%d\ndestination:/topic/jobs\nselector:depot='d%d'\nack:auto\nactivemq.prefetchSize:32766\nreceipt:0\n", depot, depot)
		if _, err := subscriber.call("SUBSCRIBE", headers, "RECEIPT"); err != nil {
			return "", err
		}
	}
	go func() {
		var f stompFrame
		for subscriber.read(&f) == nil {
			if depot, err := strconv.Atoi(f.header("subscription")); err == nil && f.is("MESSAGE") {
				l.receive(depot, f.body)
			} else {
				l.arrive(false)
			}
		}
	}()
	publisher, err := dialSTOMP(y, address)
	if err != nil {
		return "", err
	}
	l.window = 2000 // it is fastest with a short backlog
	var headers []string
	for depot, payload := range l.outgoing {
		// With a length, the broker keeps the payload as bytes and does not decode it.
		headers = append(headers, fmt.Sprintf("destination:/topic/jobs\ndepot:d%d\ncontent-length:%d\n", depot, len(payload)))
	}
	l.publish = func(depot int, payload []byte) error { return publisher.write("SEND", headers[depot], payload) }
	return strings.ReplaceAll(publisher.server, "/", " "), nil
}
