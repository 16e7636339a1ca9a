# Sort the subjects of a NATS that is already running, for its own clients.
#
# That server needs one line, `leafnodes { port: 7422 }`. Its clients then subscribe there, as they always have:
#
#   nats sub 'coppice.where.total>100'

listen: 127.0.0.1:4333 # out of the way of the other server, if it is on this machine
attach: nats://127.0.0.1:7422
from:
  - orders.>
