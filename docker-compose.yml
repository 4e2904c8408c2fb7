# PostgreSQL, the server and a worker: `docker compose up`. Settings go in a file named .env beside this one, and
# docs/operations.md lists them.

x-fidopt: &fidopt
  build:
    context: .
    dockerfile: docker/Dockerfile
    network: host
    args:
      BASE_IMAGE: ${FIDOPT_BASE_IMAGE:-python:3.11-slim-bookworm}
      PIP_INDEX_URL:
  platform: linux/amd64
  init: true
  restart: unless-stopped
  security_opt: [no-new-privileges]
  logging: &logging
    options: {max-size: 20m, max-file: "5"}

x-settings: &settings
  FIDOPT_SERVER: /data/server
  FIDOPT_DATA: /data/corpus
  FIDOPT_DATABASE_URL: ${FIDOPT_DATABASE_URL:-postgresql://fidopt@database/fidopt}
  FIDOPT_DATABASE_PASSWORD_FILE: ${FIDOPT_DATABASE_PASSWORD_FILE-/secrets/database}
  FIDOPT_S3_BUCKET:
  FIDOPT_S3_ENDPOINT:
  FIDOPT_S3_REGION:
  FIDOPT_S3_ACCESS_KEY:
  FIDOPT_S3_SECRET_KEY:
  FIDOPT_DOMAIN:
  FIDOPT_PUBLIC_URL:
  FIDOPT_LOCAL_URL: http://${FIDOPT_BIND:-localhost}:${FIDOPT_PORT:-8000}
  FIDOPT_LEASE_SECONDS:
  FIDOPT_QUEUE_DAYS:
  FIDOPT_MIN_FREE_GB:
  FIDOPT_MAX_UPLOAD_GB:
  FIDOPT_MAX_ACCOUNT_GB:
  FIDOPT_KEEP_DAYS:

services:
  database:
    image: ${FIDOPT_POSTGRES_IMAGE:-postgres:15-bookworm}
    # The password is made at the first start, and kept in a volume.
    entrypoint:
      - sh
      - -ec
      - |
        [ -s /secrets/database ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > /secrets/database
        exec docker-entrypoint.sh postgres -c max_connections=400
    environment:
      POSTGRES_USER: fidopt
      POSTGRES_PASSWORD_FILE: /secrets/database
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fidopt]
      interval: 3s
      start_period: 2m
    shm_size: 256m
    stop_signal: SIGINT
    restart: unless-stopped
    logging: *logging

  server:
    <<: *fidopt
    command: [sh, -e, /opt/fidopt/source/docker/serve.sh]
    user: fidopt
    cap_drop: [ALL]
    environment:
      <<: *settings
      FIDOPT_SIGN_UP:
      FIDOPT_OIDC_ISSUER:
      FIDOPT_OIDC_CLIENT_ID:
      FIDOPT_OIDC_CLIENT_SECRET:
      FIDOPT_OIDC_TITLE:
      FIDOPT_HF_TOKENS:
      FIDOPT_HF_ENDPOINT:
      FIDOPT_SMTP_HOST:
      FIDOPT_SMTP_PORT:
      FIDOPT_SMTP_SECURITY:
      FIDOPT_SMTP_USER:
      FIDOPT_SMTP_PASSWORD:
      FIDOPT_MAIL_FROM:
      FIDOPT_MAIL_VERIFIES:
      FORWARDED_ALLOW_IPS:
    ports:
      - ${FIDOPT_BIND:-0.0.0.0}:${FIDOPT_PORT:-8000}:8000
    volumes:
      - data:/data
      - secrets:/secrets:ro
    healthcheck:
      test: [CMD, python, -ISc, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/health'); assert c.getresponse().status == 200"]
      interval: 5s
      start_period: 10m
    depends_on:
      database: {condition: service_healthy}

  worker:
    <<: *fidopt
    # The server's user, so that each can delete the other's files, with the rights to open the engine's socket,
    # whatever its group, and to take over what containers wrote.
    entrypoint:
      - setpriv
      - --reuid=fidopt
      - --regid=fidopt
      - --clear-groups
      - --inh-caps=+chown,+dac_override,+fowner
      - --ambient-caps=+chown,+dac_override,+fowner
    command: [fidopt, worker]
    working_dir: /import
    environment:
      <<: *settings
      HOME: /scratch
      FIDOPT_CACHE: /scratch/cache
      FIDOPT_SCRATCH: /scratch/worker
      FIDOPT_RUNTIME: docker
      FIDOPT_CONTAINER_RUNTIME:
      FIDOPT_MACHINE: ${FIDOPT_MACHINE:-compose}
      FIDOPT_SLOTS:
      FIDOPT_WORKER_MEMORY_GB:
      FIDOPT_TOKEN:
      FIDOPT_URL: http://server:8000
      PIP_INDEX_URL:
    volumes:
      - data:/data
      - scratch:/scratch
      - secrets:/secrets:ro
      - ${FIDOPT_IMPORT:-./import}:/import:ro
      - ${FIDOPT_DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # To read a job's memory often enough to see a short peak.
      - /sys/fs/cgroup:/host/cgroup:ro
    stop_grace_period: 20s
    depends_on:
      server: {condition: service_healthy}

  # HTTPS. Without FIDOPT_DOMAIN it only waits, and takes no port. If it ended, it would be restarted without end.
  proxy:
    image: ${FIDOPT_PROXY_IMAGE:-caddy:2}
    entrypoint:
      - sh
      - -ec
      - |
        [ -n "$$FIDOPT_DOMAIN" ] || exec tail -f /dev/null
        export TLS_DIRECTIVE="$${FIDOPT_TLS:+tls $$FIDOPT_TLS}"
        exec caddy run --config /etc/caddy/Caddyfile --adapter caddyfile
    environment:
      FIDOPT_DOMAIN:
      FIDOPT_TLS:
      FIDOPT_PORT: ${FIDOPT_PORT:-8000}
    network_mode: host
    volumes:
      - ./docker/Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    init: true
    restart: unless-stopped
    logging: *logging

volumes:
  certificates:
  data:
  database:
  scratch:
  secrets:
