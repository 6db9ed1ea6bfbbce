'use strict';

// Each limiter, set up as its own README advises, behind one shape.

const { once } = require('node:events');
const { rateLimit } = require('express-rate-limit');
const { Cluster, Redis } = require('ioredis');
const { RedisStore } = require('rate-limit-redis');
const { RateLimiterRedis } = require('rate-limiter-flexible');
const { createClient, createCluster } = require('redis');
const ours = require('..');

/** @typedef {{ url: string, isCluster: boolean, windowSize: number, limit: number, prefix: string }} Setup */

/**
 * @typedef {object} Contender
 * @property {(key: string) => Promise<any>} decide The library's own promise, with nothing added.
 * @property {(outcome: any) => number} remainingIn -1 for a denial. Also given what was thrown.
 * @property {(keyGenerator: () => string) => any} middleware
 * @property {() => unknown} close
 */

/**
 * @param {Setup} setup
 * @param {{ enableOfflineQueue?: boolean }} [options]
 * @returns {Promise<any>}
 */
async function connectIoredis({ url, isCluster }, options = {}) {
  const client = isCluster ? new Cluster([url], options) : new Redis(url, options);
  await once(client, 'ready');
  return client;
}

/**
 * @param {any} library Ours or the original.
 * @param {object} store
 * @param {Setup} setup
 * @returns {Contender}
 */
function slidingWindow(library, store, { windowSize, limit, prefix }) {
  const limiter = library.createRateLimiter({ ...store, windowSize, maxRequests: limit, prefix });
  return {
    decide: (key) => limiter.limit(key),
    remainingIn: (result) => (result.allowed ? result.remaining : -1),
    middleware: (keyGenerator) => library.createExpressMiddleware(limiter, { keyGenerator }),
    close: () =>
      limiter.disconnect().then(() => 'redisClient' in store && limiter.redis.disconnect()),
  };
}

/**
 * @param {Setup} setup
 * @returns {Promise<Contender>}
 */
async function flexible(setup) {
  const { limit, windowSize, prefix } = setup;
  const storeClient = await connectIoredis(setup, { enableOfflineQueue: false });
  const limiter = new RateLimiterRedis({
    storeClient,
    keyPrefix: prefix,
    points: limit,
    duration: windowSize,
    inMemoryBlockOnConsumed: limit + 1,
  });
  return {
    decide: (key) => limiter.consume(key),
    remainingIn: (result) =>
      result.consumedPoints > 0 && result.consumedPoints <= limit ? result.remainingPoints : -1,
    // It ships no middleware. This one sends the headers that the others do.
    middleware:
      (keyGenerator) => (/** @type {any} */ _, /** @type {any} */ res, /** @type {any} */ next) =>
        limiter.consume(keyGenerator()).then(
          ({ remainingPoints, msBeforeNext }) => {
            res.setHeader('X-RateLimit-Limit', limit);
            res.setHeader('X-RateLimit-Remaining', remainingPoints);
            res.setHeader('X-RateLimit-Reset', Date.now() + msBeforeNext);
            next();
          },
          () => res.status(429).end(),
        ),
    close: () => storeClient.disconnect(),
  };
}

/**
 * @param {Setup} setup
 * @param {import('rate-limit-redis').Options} sender
 * @param {() => unknown} close
 * @returns {Promise<Contender>}
 */
async function expressRateLimit({ limit, windowSize, prefix }, sender, close) {
  const windowMs = windowSize * 1000;
  const newStore = () => new RedisStore({ ...sender, prefix: `${prefix}:` });
  const store = newStore();
  await store.init(/** @type {any} */ ({ windowMs }));
  return {
    decide: (key) => store.increment(key),
    remainingIn: ({ totalHits }) => (totalHits <= limit ? limit - totalHits : -1),
    middleware: (keyGenerator) => rateLimit({ store: newStore(), windowMs, limit, keyGenerator }),
    close,
  };
}

// It is an ES module without types.
const ORIGINAL = 'redis-sliding-window-limiter';

/** @type {Record<string, (setup: Setup) => Contender | Promise<Contender>>} */
const CONTENDERS = {
  ours: (setup) => slidingWindow(ours, { redisUrl: setup.url }, setup),
  'ours on ioredis': async (setup) =>
    slidingWindow(ours, { redisClient: await connectIoredis(setup) }, setup),
  'ours in memory': (setup) => slidingWindow(ours, { redisUrl: 'memory://' }, setup),
  original: async (setup) => slidingWindow(await import(ORIGINAL), { redisUrl: setup.url }, setup),
  'rate-limiter-flexible': flexible,
  async 'rate-limit-redis on ioredis'(setup) {
    const client = await connectIoredis(setup);
    return expressRateLimit(setup, { sendCommand: (...words) => client.call(...words) }, () =>
      client.disconnect(),
    );
  },
  async 'rate-limit-redis on node-redis'(setup) {
    if (setup.isCluster) {
      const cluster = await createCluster({ rootNodes: [{ url: setup.url }] }).connect();
      return expressRateLimit(
        setup,
        {
          sendCommandCluster: ({ key, isReadOnly, command }) =>
            cluster.sendCommand(key, isReadOnly, command),
        },
        () => cluster.destroy(),
      );
    }
    const client = await createClient({ url: setup.url }).connect();
    return expressRateLimit(setup, { sendCommand: (...words) => client.sendCommand(words) }, () =>
      client.destroy(),
    );
  },
};

const NO_LIMITER = 'no limiter';

/** @param {string} name */
const isOurs = (name) => name.startsWith('ours');

/** @param {string} name */
const isPeer = (name) => !isOurs(name) && name !== NO_LIMITER;

module.exports = { CONTENDERS, NO_LIMITER, isOurs, isPeer };
