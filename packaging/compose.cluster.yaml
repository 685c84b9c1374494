# Three nodes. Programs on the host use localhost:9092, 9094 and 9096, and other services
# chiplog-1:9092 and so on. CHIPLOG_CLUSTER_SECRET must be set.
name: chiplog-cluster

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 1m

x-environment: &environment
  CHIPLOG_CLUSTER: 1=chiplog-1:9093,2=chiplog-2:9093,3=chiplog-3:9093
  CHIPLOG_CLUSTER_SECRET: ${CHIPLOG_CLUSTER_SECRET:?set it to a long random string}
  CHIPLOG_LISTENERS: INSIDE://0.0.0.0:9092,HOST://0.0.0.0:19092
  CHIPLOG_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT

services:
  chiplog-1:
    <<: *node
    environment:
      <<: *environment
      CHIPLOG_NODE_ID: "1"
      CHIPLOG_ADVERTISED_LISTENERS: INSIDE://chiplog-1:9092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9080:9080"]
    volumes: ["data-1:/var/lib/chiplog"]
  chiplog-2:
    <<: *node
    environment:
      <<: *environment
      CHIPLOG_NODE_ID: "2"
      CHIPLOG_ADVERTISED_LISTENERS: INSIDE://chiplog-2:9092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:19092", "127.0.0.1:9081:9080"]
    volumes: ["data-2:/var/lib/chiplog"]
  chiplog-3:
    <<: *node
    environment:
      <<: *environment
      CHIPLOG_NODE_ID: "3"
      CHIPLOG_ADVERTISED_LISTENERS: INSIDE://chiplog-3:9092,HOST://127.0.0.1:9096
    ports: ["127.0.0.1:9096:19092", "127.0.0.1:9082:9080"]
    volumes: ["data-3:/var/lib/chiplog"]

volumes:
  data-1:
  data-2:
  data-3:
