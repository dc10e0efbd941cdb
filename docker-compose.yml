# A Mosquitto for hcom, with TLS, a password and an ACL. See docs/brokers.md.
#
#     hcom relay broker-config ./broker --host broker.example.com
#     docker compose up -d
#
# After `broker-config --port N`, set BROKER_PORT=N as well.
services:
  mosquitto:
    image: eclipse-mosquitto:2.0
    restart: unless-stopped
    ports:
      - "${BROKER_PORT:-8883}:${BROKER_PORT:-8883}"
    volumes:
      # Read-only, so that the image's entry point cannot change the owner of the host's files.
      - type: bind
        source: ./broker/config
        target: /mosquitto/config
        read_only: true
      - type: volume
        source: data
        target: /mosquitto/data

volumes:
  data:
