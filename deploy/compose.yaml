# Three nodes with mutual TLS. From this directory:
#   docker compose run --rm --build certs    # once
#   docker compose up --detach
#   docker compose exec node-1 /electd status
name: electd

x-node: &node
  image: localhost/electd:dev
  pull_policy: never
  read_only: true
  restart: unless-stopped
  environment:
    ELECTD_VOTERS: 1=node-1:3888,2=node-2:3888,3=node-3:3888
    ELECTD_HTTP: ":4040"
    ELECTD_TLS_CERT: /certs/tls.crt
    ELECTD_TLS_KEY: /certs/tls.key
    ELECTD_TLS_CA: /certs/ca.crt

services:
  certs:
    image: localhost/electd:dev
    build: {context: .., dockerfile: deploy/Dockerfile}
    profiles: [setup]
    command: [certs, --out, /data, --discard-ca-key]
    volumes: ["certs:/data"]
  node-1:
    <<: *node
    hostname: node-1
    ports: ["127.0.0.1:14041:4040"]
    volumes: ["certs:/certs:ro", "node-1:/data"]
  node-2:
    <<: *node
    hostname: node-2
    ports: ["127.0.0.1:14042:4040"]
    volumes: ["certs:/certs:ro", "node-2:/data"]
  node-3:
    <<: *node
    hostname: node-3
    ports: ["127.0.0.1:14043:4040"]
    volumes: ["certs:/certs:ro", "node-3:/data"]

volumes: {certs: {}, node-1: {}, node-2: {}, node-3: {}}
