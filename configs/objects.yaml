# A field station that keeps copies of objects over a poor, shared link.
#
#   coppice object follow --label example.org/maps --to /srv/maps

site: station
peers:
  - nats://127.0.0.1:4223 # the site called base

objects:
  quota: 20GiB
  keep_versions: 10 # of its own objects, as far as the quota has room
  domain: south # sites of one domain supply each other before they go outside it
  domain_costs:
    north: 600ms
  links:
    base:
      transfer: window 22:00-06:00 # in UTC; or "always", or "batch 15m"
    "*": # every other neighbour
      see: 'not ("example.org/internal" in labels)'
