"""Two routes whose quotas Node services on the same Redis share."""

import os

from fastapi import Depends, FastAPI
from limiter import RateLimit
from redis.asyncio import Redis

redis = Redis.from_url(
    os.environ.get("REDIS_URL") or "redis://localhost:6379",
    socket_timeout=1,
    socket_connect_timeout=1,
)
logins = RateLimit(redis, prefix="rl", max_requests=5, window_seconds=60)
reads = RateLimit(redis, prefix="rl-data", max_requests=100, window_seconds=60)

app = FastAPI()


@app.post("/auth/login", dependencies=[Depends(logins)])
async def login() -> dict[str, str]:
    return {"message": "Login attempt received"}


@app.get("/api/data", dependencies=[Depends(reads)])
async def data() -> dict[str, list[int]]:
    return {"data": [1, 2, 3]}
