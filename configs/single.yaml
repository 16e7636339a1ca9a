# One broker for one machine: coppice serve --config configs/single.yaml
# Every key is optional. The limits shown are the defaults.
listen: 127.0.0.1:4222
http: 127.0.0.1:8222
data: ./coppice-data

limits:
  payload: 1MiB
  filter: 64KiB
  list_items: 10000
  nesting: 128
  steps: 1000000
  queue: 64MiB
  interests: 2000000
