# docker compose -f examples/docker/compose.yaml up --build --scale worker=3

x-app: &app
  build:
    context: ../..
    dockerfile: examples/docker/Dockerfile
  environment:
    CONQUEUE_REDIS_URL: redis://redis:6379/0
  depends_on:
    redis:
      condition: service_healthy
  init: true

services:
  redis:
    image: redis:7
    command: ["redis-server", "--appendonly", "yes", "--maxmemory-policy", "noeviction"]
    volumes: ["redis-data:/data"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s

  worker:
    <<: *app
    command: ["conqueue", "worker", "--app", "shop"]
    stop_grace_period: 35s # longer than SHUTDOWN_GRACE
    restart: unless-stopped

  orders:
    <<: *app
    command: ["python", "produce.py", "orders"]

  newsletters:
    <<: *app
    command: ["python", "produce.py", "newsletters"]

volumes:
  redis-data:
