# docker compose up -d, then REDIS_URL=redis://localhost:6379 npm start
services:
  redis:
    image: redis:8
    command: redis-server --maxmemory-policy noeviction
    ports:
      - 127.0.0.1:6379:6379
