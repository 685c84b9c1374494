# One broker. Programs on the host use localhost:9092, and other services chiplog:9092.
name: chiplog
services:
  chiplog:
    build: ..
    restart: unless-stopped
    stop_grace_period: 1m
    environment:
      CHIPLOG_LISTENERS: INSIDE://0.0.0.0:9092,HOST://0.0.0.0:19092
      CHIPLOG_ADVERTISED_LISTENERS: INSIDE://chiplog:9092,HOST://127.0.0.1:9092
      CHIPLOG_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9080:9080"]
    volumes: ["data:/var/lib/chiplog"]

volumes:
  data:
