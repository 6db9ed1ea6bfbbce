'use strict';

// The original and ours, taking turns on one Redis.

const { Redis } = require('ioredis');
const ours = require('../..');
const { sleep } = require('../support/wait');

async function main(redisUrl) {
  const original = await import('redis-sliding-window-limiter');
  const redisClient = new Redis(redisUrl);
  const options = { redisClient, windowSize: 60, maxRequests: 6 };
  const limiters = { o: original.createRateLimiter(options), n: ours.createRateLimiter(options) };
  const seen = {};
  for (const turns of ['onononon', 'nnnooono', 'oooooonn', 'nnnnnnoo']) {
    const results = [];
    for (const turn of turns) results.push(await sleep(3).then(() => limiters[turn].limit(turns)));
    seen[turns] = results.map(({ allowed, remaining, resetTime }) =>
      allowed ? remaining : resetTime === results[0].resetTime,
    );
  }

  // The original shortens the expiry to its own last entry's. Ours must not count on the old one.
  await limiters.n.limit('expiry');
  await limiters.o.limit('expiry');
  await sleep(30);
  const { resetTime } = await limiters.n.limit('expiry');
  seen.expiryCoversLastEntry =
    (await redisClient.pttl('rate_limit:expiry')) + Date.now() + 1 >= resetTime;

  // With a fractional window, the original fails after it has written a key with no expiry.
  const fractional = { ...options, windowSize: 60.5, maxRequests: 1, prefix: 'half' };
  await original
    .createRateLimiter(fractional)
    .limit('a')
    .catch(() => {});
  const before = await redisClient.pttl('half:a');
  const { allowed } = await ours.createRateLimiter(fractional).limit('a');
  seen.fractional = [before, allowed, (await redisClient.pttl('half:a')) > 0];
  redisClient.disconnect();
  console.log(JSON.stringify(seen));
}

main(process.argv[2]);
