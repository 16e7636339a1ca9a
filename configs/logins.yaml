# Logins and roles. NATS checks who a client is; `users` says what each may do.
#
# These passwords are public. Put in your own, as bcrypt hashes (`nats server passwd`) or as $VARIABLES, before
# listening beyond loopback. SIGHUP applies a change without a restart.

nats:
  config: |
    authorization {
      users: [
        {user: operator, password: change-me-1}
        {user: checkout, password: change-me-2}
        {user: analytics, password: change-me-3}
        {user: dublin, password: change-me-4}
        {user: warehouse, password: change-me-5}
      ]
    }

# On --http, a password from another machine is taken only over TLS.
# The port has the certificate of a `tls` block above, or give one of these.
# https: {cert_file: /etc/coppice/console.pem, key_file: /etc/coppice/console.key}
# https: {proxy: true} # only a proxy with TLS can reach the port

users:
  operator:
    roles: [admin]
  checkout:
    roles: [publisher]
  analytics:
    roles: [subscriber]
    max_interests: 1000
  dublin:
    roles: [subscriber]
    filter: city == "Dublin" # it never sees another message, whatever it asks for
  warehouse:
    roles: [peer] # the site "warehouse" links with this login
