# A site that sells its messages. sites-relay.yaml links to it.
site: dublin
listen: 127.0.0.1:4222
retain: 24h # lets durable interests at other sites resume after an outage

sites:
  offers:
    - rate: 1 # a sample is free: one message a second in all
      delay: 1s
    - filter: kind == "parcel" # every parcel, batched
      delay: 200ms
      price: 3 # credits an hour
      least_price: 2
    - price: 20 # anything, at once
  max_commitments: 500
  links:
    cork:
      see: country == "IE"
      open: [objects, interests] # besides those events; the market stays closed
      credit: 1000 # the most that cork may owe
      cap: 1MiB
    "*": # every other site, wherever it is, gets these events and nothing else
      see: public == true
