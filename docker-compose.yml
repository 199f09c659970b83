# Set POSTGRES_PASSWORD, RABBITMQ_PASSWORD and EVERWATCH_TOKEN in .env (see docs/local-stack.md).
# The two passwords go into URLs, so keep them to letters and digits.
name: everwatch

x-everwatch: &everwatch
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
    rabbitmq: {condition: service_healthy}

x-servers: &servers
  EVERWATCH_DATABASE_URL: postgresql://everwatch:${POSTGRES_PASSWORD:?set it in .env}@postgres/everwatch
  EVERWATCH_BROKER_URL: amqp://everwatch:${RABBITMQ_PASSWORD:?set it in .env}@rabbitmq/
  EVERWATCH_ENCRYPTION_KEYS: ${EVERWATCH_ENCRYPTION_KEYS:-}

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, max_connections=500]
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: everwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, everwatch]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4.2
    # The broker files its data under its host name.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: everwatch
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env}
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Not an Erlang tool: run as root during the first boot, one writes a cookie that the broker
      # then cannot read.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 10s
      start_period: 60s

  manager:
    <<: *everwatch
    command: [manager, --host, 0.0.0.0, --port, "8470"]
    environment:
      <<: *servers
      EVERWATCH_TOKEN: ${EVERWATCH_TOKEN:?set it in .env}
    ports:
      - 127.0.0.1:8470:8470
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8470/healthz", timeout=5)
      interval: 10s
      start_period: 60s

  service:
    <<: *everwatch
    command: [service]
    environment: *servers
    deploy:
      replicas: 2
    # Time to hand observers on, and then for their clean-up.
    stop_grace_period: 45s
    ulimits:
      nofile: 262144

volumes:
  postgres:
  rabbitmq:
