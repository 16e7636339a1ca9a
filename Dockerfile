# docker build -t coppice .
# docker run -p 127.0.0.1:4222:4222 -p 127.0.0.1:8222:8222 -v coppice:/data \
#   -v "$PWD/configs/logins.yaml:/etc/coppice/coppice.yaml:ro" coppice \
#   serve --config /etc/coppice/coppice.yaml --listen 0.0.0.0:4222 --http 0.0.0.0:8222 --data /data --behind-proxy
#
# To a container even its host is another machine, from which the console takes no password over plain HTTP.
# --behind-proxy lets it, which is safe only while the port is published on 127.0.0.1 alone, or to a proxy with TLS.
# Otherwise leave out that last line, and give the config a certificate as configs/logins.yaml shows.
#
# A container listens beyond its own loopback, so the broker needs a config with logins. To try it without one, end the
# command with: serve --listen 0.0.0.0:4222 --http 0.0.0.0:8222 --data /data --allow-anonymous
FROM golang:1.26 AS build
ARG VERSION
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /image/usr/bin/coppice \
      -ldflags "-s -w -X github.com/coppice-mq/coppice/internal/version.release=$VERSION" ./cmd/coppice \
    && mkdir /empty

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /tmp
USER 65532:65532
VOLUME /data
EXPOSE 4222 8222
ENTRYPOINT ["/usr/bin/coppice"]
CMD ["serve", "--config", "/etc/coppice/coppice.yaml", "--listen", "0.0.0.0:4222", "--http", "0.0.0.0:8222", "--data", "/data"]
