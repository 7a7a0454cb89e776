# Fiscalstream on one machine. Copy .env.example to .env and fill it in, then:
#   docker compose up --detach --build --wait
# Once it runs, apply every change with deploy/compose/upgrade. docs/deploying.md has the rest.

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates

x-kafka-client: &kafka-client
  FISCALSTREAM_KAFKA_BOOTSTRAP: kafka:19092
  FISCALSTREAM_KAFKA_SECURITY_PROTOCOL: PLAINTEXT

# Where the XML and PDF files are kept. For a bucket, write its s3:// URL and the AWS_* variables here.
x-archive: &archive
  FISCALSTREAM_ARCHIVE_URL: file:///archive
  FISCALSTREAM_APPS__SHOP__ENVIRONMENT: ${FISCALSTREAM_APPS__SHOP__ENVIRONMENT:-} # add a line for any other test app

x-checks: &checks
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 120s

# Workers tell each other their host name, which Docker resolves on this network.
x-worker: &worker
  <<: *service
  command: [worker, --host, "0.0.0.0", --port, "6066", --data-dir, /data]
  environment: # by name, so that no app's secret reaches a worker. An empty value is no value.
    <<: [*kafka-client, *archive]
    FISCALSTREAM_API_TOKEN: ${FISCALSTREAM_API_TOKEN:?set it in .env, as .env.example shows}
    FISCALSTREAM_INGRESS_URL: http://ingress:8080 # for `doctor`
    FISCALSTREAM_TOPIC_PREFIX: ${FISCALSTREAM_TOPIC_PREFIX:-}
    FISCALSTREAM_PARTITIONS: ${FISCALSTREAM_PARTITIONS:-}
    FISCALSTREAM_COMPRESSION: ${FISCALSTREAM_COMPRESSION:-}
    FISCALSTREAM_STANDBY_REPLICAS: ${FISCALSTREAM_STANDBY_REPLICAS:-}
    FISCALSTREAM_SESSION_TIMEOUT: ${FISCALSTREAM_SESSION_TIMEOUT:-}
    FISCALSTREAM_STALL_TIMEOUT: ${FISCALSTREAM_STALL_TIMEOUT:-}
    FISCALSTREAM_MASK_EMAIL_ADDRESSES: ${FISCALSTREAM_MASK_EMAIL_ADDRESSES:-} # for commands that are run there
    FISCALSTREAM_OFFLINE_OVERDUE_HOURS: ${FISCALSTREAM_OFFLINE_OVERDUE_HOURS:-}
    FISCALSTREAM_LOG_LEVEL: ${FISCALSTREAM_LOG_LEVEL:-}
  depends_on:
    kafka:
      condition: service_healthy
  healthcheck:
    <<: *checks
    start_period: 24h # a first start takes as long as a restore, and `up --wait` gives up once this is over
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 6066); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]

# Does not wait for Kafka: without it, deliveries go to the spool.
x-ingress: &ingress
  <<: *service
  command: [ingress, --host, "0.0.0.0", --port, "8080", --data-dir, /data]
  env_file: .env # the apps' secrets, whatever the apps are called
  environment:
    <<: *kafka-client
    FISCALSTREAM_MASK_EMAIL_ADDRESSES: ${FISCALSTREAM_MASK_EMAIL_ADDRESSES:-}
    FISCALSTREAM_API_TOKEN: "" # what faces the internet has no need of it
  healthcheck:
    <<: *checks
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]

services:
  # Sends each delivery to an ingress that is up.
  proxy:
    image: caddy:2.11.2
    restart: unless-stopped
    stop_grace_period: 30s
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE, DAC_OVERRIDE] # for port 443, and to read your checkout whatever its permissions
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    environment:
      PROXY_DOMAIN: ${PROXY_DOMAIN:-localhost}
    ports:
      - "127.0.0.1:8080:8080" # plain HTTP, for a TLS proxy of your own
      - "${PROXY_TLS_ADDRESS:-127.0.0.1:8443}:443"
    volumes: ["./deploy/compose:/etc/caddy:ro", "proxy:/data"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]

  # Their own ports are for Prometheus.
  ingress:
    <<: *ingress
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["ingress:/data"]

  ingress-2:
    <<: *ingress
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["ingress-2:/data"]

  # A worker like the others, on the usual port. Any worker answers for all.
  api:
    <<: *worker
    hostname: api
    ports: ["127.0.0.1:6066:6066"]
    volumes: ["api:/data", "archive:/archive"]

  # For another worker, copy this as worker-3, with its own host name, port and volume.
  worker-2:
    <<: *worker
    hostname: worker-2
    ports: ["127.0.0.1:6067:6066"]
    volumes: ["worker-2:/data", "archive:/archive"]

  # Downloads each document's XML and PDF before TF Fiscal's links expire. Its port is for Prometheus.
  archiver:
    <<: *service
    command: [archiver, --host, "0.0.0.0", --port, "8090", --data-dir, /data]
    environment:
      <<: [*kafka-client, *archive]
      FISCALSTREAM_ARCHIVE_HOSTS: ${FISCALSTREAM_ARCHIVE_HOSTS:-}
      FISCALSTREAM_TOPIC_PREFIX: ${FISCALSTREAM_TOPIC_PREFIX:-}
      FISCALSTREAM_COMPRESSION: ${FISCALSTREAM_COMPRESSION:-}
      FISCALSTREAM_SESSION_TIMEOUT: ${FISCALSTREAM_SESSION_TIMEOUT:-}
      FISCALSTREAM_LOG_LEVEL: ${FISCALSTREAM_LOG_LEVEL:-}
    depends_on:
      kafka:
        condition: service_healthy
    ports: ["127.0.0.1:8090:8090"]
    volumes: ["archiver:/data", "archive:/archive"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8090); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    stop_grace_period: 60s
    logging:
      driver: local
    environment:
      CLUSTER_ID: ZmlzY2Fsc3RyZWFtLW9uZQ # a name, not a secret
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: SERVICES
      KAFKA_LISTENERS: SERVICES://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: SERVICES://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SERVICES:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # With no replica to fall back on, a record is safe only once it is on disk.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"] # it has no password, so never beyond loopback
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *checks
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]

volumes:
  api:
  archive:
  archiver:
  ingress:
  ingress-2:
  kafka:
  proxy:
  worker-2:
