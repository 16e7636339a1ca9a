# A broker that keeps a day of messages, for durable interests and replays. The settings under `retention` are the defaults.

data: coppice-data
retain: 24h

retention:
  # Beyond this the oldest messages go, however young.
  max_bytes: 8GiB
  # `interval` is many times faster and survives kill -9, but a power cut can take the last two minutes.
  sync: always
  # How long a Nats-Msg-Id is remembered.
  duplicates: 2m
  # What one durable interest may hold unacknowledged.
  quota_messages: 1000000
  quota_bytes: 1GiB
  max_durables: 10000
