# A site that links to the one in sites-origin.yaml, and passes its messages on at a profit.
site: cork
listen: 127.0.0.1:4223

sites:
  relay_only: true # other sites get none of what is published here
  margin: 0.25
  links:
    dublin:
      url: nats://127.0.0.1:4222
      # Beyond loopback, log in as a user with the peer role:
      # user: cork
      # password_env: CORK_PASSWORD
      # tlsca: /etc/coppice/ca.pem
