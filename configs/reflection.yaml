# Every setting of reflection at its default, and a vocabulary and named channels for courier jobs. docs/tree.md explains them.
# Edit the file and send SIGHUP: all of this can change while the broker runs.
reflection:
  off: false
  limits:
    depth: 8
    channels: 10000000
    rewrites_per_minute: 20
  check_after: 10s
  fields:
    split: []
    never: []
  policies:
    filters:
      off: false
      subscribers: 3
      settle: 3s
      prune_after: 1m
      values: 1024
      cuts: 32
    traffic:
      off: false
      samples: 100
      depth: 2
      values: 24
      forget_after: 10m
      ignore: []
  vocabulary:
    - {name: parcel_weight, field: weight, description: "in kilograms, packaging included"}
    - {name: under_10_kg, means: weight < 10, description: fits a bicycle}
    - {name: van_load, means: weight >= 10 && weight < 30, description: one person can lift it}
    - {name: ireland, means: country == "IE"}
  named:
    - {name: ireland.under_10_kg, description: light parcels for Ireland}
    - {name: ireland.dublin.within_2_days, filter: city == "Dublin" && days <= 2}
