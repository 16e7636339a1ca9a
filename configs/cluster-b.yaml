# Node b of a site of three. These run on one machine; "Clusters" in docs/operations.md says how to spread them.
#
#   coppice serve --config configs/cluster-b.yaml

site: main
listen: 127.0.0.1:4223
http: 127.0.0.1:8081
data: coppice-data/b
retain: 24h

nats:
  config: |
    server_name: b
    cluster {
      name: main
      listen: 127.0.0.1:6223
      routes: ["nats://127.0.0.1:6222", "nats://127.0.0.1:6223", "nats://127.0.0.1:6224"]
    }
