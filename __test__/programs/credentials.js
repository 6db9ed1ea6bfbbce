'use strict';

// Never disconnects. Its `credentials` functions are held by nothing but their limiters.

const { Redis } = require('ioredis');
const { createRateLimiter } = require('../..');
const { eventually, sleep } = require('../support/wait');

const [redisUrl, password] = process.argv.slice(2);
let asked = 0;

function create() {
  const limiter = createRateLimiter({
    redisUrl,
    prefix: String(process.pid),
    timeoutMs: 10_000,
    credentials: () => ({ password, asked: asked++, limiter }),
  });
  return limiter;
}

async function reconnectAfterCollection() {
  const [limiter, admin] = [create(), new Redis(redisUrl, { password })];
  await limiter.limit('a');
  await sleep(10).then(() => global.gc());
  await admin.client('KILL', 'TYPE', 'normal');
  admin.disconnect();
  const { remaining } = await limiter.limit('a');
  return { remaining, dropped: new WeakRef(limiter) };
}

async function main() {
  const { remaining, dropped } = await reconnectAfterCollection();
  const collected = await eventually(() => (global.gc(), !dropped.deref()), 10_000);
  global.waiting = createRateLimiter({ redisUrl, credentials: () => new Promise(() => {}) });
  await sleep(100);
  console.log(JSON.stringify({ remaining, asked, collected }));
}

main();
