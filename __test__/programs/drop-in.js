'use strict';

// A program written for the original. It runs on the package that it is given, and prints what it saw.

const { once } = require('node:events');
const express = require('express');
const { Redis } = require('ioredis');
const { sleep } = require('../support/wait');

const [packageName, redisUrl] = process.argv.slice(2);

/** Times differ between runs, so each is shown as whole seconds from now. */
const untimed = (text) =>
  text.replace(/\b\d{13}\b/g, (time) => Math.round((time - Date.now()) / 10_000) * 10);

async function outcomeOf(action) {
  try {
    return await action();
  } catch (error) {
    return { isError: error instanceof Error, name: error.name, message: error.message };
  }
}

/** Spaced out, since the original counts one millisecond's calls once. */
async function spaced(actions) {
  const outcomes = [];
  for (const action of actions) outcomes.push(await sleep(3).then(() => outcomeOf(action)));
  return outcomes;
}

async function serve(middleware, requests) {
  const app = express().use(middleware);
  app.get('/', (req, res) => res.json({ seen: req.rateLimit ?? null }));
  app.use((error, _req, res, next) =>
    res.headersSent ? next(error) : res.status(500).json({ error: error.message }),
  );
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');
  const ask = async (headers) => {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/`, { headers });
    const shown = [...response.headers].filter(([name]) => !['date', 'etag'].includes(name));
    return {
      status: response.status,
      headers: Object.fromEntries(shown),
      body: await response.text(),
    };
  };
  const responses = await spaced(requests.map((headers) => () => ask(headers)));
  server.close().closeAllConnections();
  return responses;
}

async function main() {
  const { RateLimiter, createExpressMiddleware, createRateLimiter } = await import(packageName);
  const client = new Redis(redisUrl);
  await client.flushall();
  const policy = { windowSize: 60, maxRequests: 2 };
  const make = (options) => createRateLimiter({ redisClient: client, ...policy, ...options });
  const thrice = (limiter, id) => spaced([1, 2, 3].map(() => () => limiter.limit(id)));
  const [byUrl, byClient] = [createRateLimiter({ redisUrl, ...policy }), make({ prefix: 'api' })];

  class ByTenant extends RateLimiter {
    buildKey(id) {
      return `tenant:${super.buildKey(id)}`;
    }
  }

  const owned = new Redis(redisUrl);
  createRateLimiter({ redisClient: owned, ...policy });
  const owner = new RateLimiter(owned, { ...policy, prefix: 'owned', ownsRedisClient: true });
  const foreign = {
    limit: async (...args) => ({
      allowed: args.length === 1,
      remaining: 1,
      resetTime: 5,
      limit: 2,
    }),
  };
  const byApiKey = {
    keyGenerator: (req) => req.headers['x-api-key'],
    statusCode: 503,
    message: { text: 'Slow down' },
    attachRateLimitInfo: false,
  };
  const seen = {
    results: [
      await thrice(byUrl, 'ann'),
      await thrice(byClient, 42),
      await thrice(owner, 'é {x}'),
      await thrice(new ByTenant(client, policy), 'b'),
    ],
    mapped: await Promise.all(['m1', 'm2'].map(byClient.limit, byClient)),
    fields: [
      byClient.windowSize,
      byClient.maxRequests,
      byClient.prefix,
      byClient.redis === client,
      byClient.ownsRedisClient,
      byUrl.ownsRedisClient,
      byUrl instanceof RateLimiter,
    ],
    builtKeys: [byUrl.buildKey('ann'), byClient.buildKey(7)],
    errors: await spaced([
      () => createRateLimiter({}),
      () => createRateLimiter({ redisUrl, redisClient: client }),
      ...[0, -1, null, ''].flatMap((value) => [
        () => make({ windowSize: value }),
        () => make({ maxRequests: value }),
      ]),
      ...[undefined, null, ''].flatMap((id) => [() => byUrl.limit(id), () => byUrl.buildKey(id)]),
      () => createExpressMiddleware(),
      () => createExpressMiddleware({}),
    ]),
    responses: [
      await serve(createExpressMiddleware(make({ prefix: 'web' })), [{}, {}, {}]),
      await serve(createExpressMiddleware(make({ prefix: 'keyed' }), byApiKey), [
        {},
        ...Array(3).fill({ 'x-api-key': 'k' }),
      ]),
      await serve(createExpressMiddleware(foreign), [{}]),
    ],
  };
  const keys = (await client.keys('*')).sort();
  seen.stored = await Promise.all(
    keys.map(async (key) => [key, await client.zcard(key), (await client.pttl(key)) > 0]),
  );
  await Promise.all([
    byUrl.disconnect(),
    byClient.disconnect(),
    owner.disconnect(),
    once(owned, 'end'),
  ]);
  seen.afterwards = [
    await client.ping(),
    owned.status,
    (await outcomeOf(() => byUrl.limit('a'))).isError,
  ];
  client.disconnect();
  console.log(untimed(JSON.stringify(seen)));
}

main();
