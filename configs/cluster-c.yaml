# Node c of a site of three. These run on one machine; "Clusters" in docs/operations.md says how to spread them.
#
#   coppice serve --config configs/cluster-c.yaml

site: main
listen: 127.0.0.1:4224
http: 127.0.0.1:8082
data: coppice-data/c
retain: 24h

nats:
  config: |
    server_name: c
    cluster {
      name: main
      listen: 127.0.0.1:6224
      routes: ["nats://127.0.0.1:6222", "nats://127.0.0.1:6223", "nats://127.0.0.1:6224"]
    }
