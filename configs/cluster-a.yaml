# Node a of a site of three. These run on one machine; "Clusters" in docs/operations.md says how to spread them.
#
#   coppice serve --config configs/cluster-a.yaml

site: main
listen: 127.0.0.1:4222
http: 127.0.0.1:8080
data: coppice-data/a
retain: 24h

nats:
  config: |
    server_name: a
    cluster {
      name: main
      listen: 127.0.0.1:6222
      routes: ["nats://127.0.0.1:6222", "nats://127.0.0.1:6223", "nats://127.0.0.1:6224"]
    }
