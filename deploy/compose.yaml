# A name server and a broker for applications on this machine: docker compose --file deploy/compose.yaml up
# Clients use 127.0.0.1:9876, or 8081 for gRPC, and the console is at http://localhost:10910.

services:
  sprocket:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # Clients are told this address, so it has to be the one that the ports are published on.
      SPROCKET_BROKER_IP1: 127.0.0.1
      # A published port's visitors do not come from the container's own loopback.
      SPROCKET_CONSOLE_REMOTE_ACCESS: "true"
    ports:
      - 127.0.0.1:8081:8081
      - 127.0.0.1:9876:9876
      - 127.0.0.1:10909-10911:10909-10911
    volumes:
      - data:/var/lib/sprocket
    healthcheck:
      test: [CMD, sprocket, ready]
      interval: 5s
    # Docker kills after 10 s, and a clean stop may have much to sync.
    stop_grace_period: 5m
    restart: unless-stopped

volumes:
  data:
