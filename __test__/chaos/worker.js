'use strict';

// One process that keeps calling, whatever happens, and records what it is told.

const { Redis } = require('ioredis');
const { createClient } = require('redis');
const { createRateLimiter } = require('../..');
const { serve } = require('../support/child');
const { AUDITED, CONTESTED, CONTESTED_KEYS, TIMEOUT_MS, seededRandom } = require('./plan');

/** @import { History } from './checks' */

const TICK_MS = 4;
const CONTESTED_CALLS_PER_TICK = 8;
const RECONNECT_MS = 50;

/** @type {Record<string, (url: string) => Promise<object>>} */
const STORES = {
  url: async (redisUrl) => ({ redisUrl }),
  ioredis: async (url) => ({
    redisClient: new Redis(url, { retryStrategy: () => RECONNECT_MS }).on('error', () => {}),
  }),
  'node-redis': async (url) => ({
    redisClient: await createClient({ url, socket: { reconnectStrategy: RECONNECT_MS } })
      .on('error', () => {})
      .connect(),
  }),
};

/** @returns {History} */
const newHistory = () => ({
  admissions: [],
  audits: [],
  errors: [],
  calls: 0,
  degraded: 0,
  longestWait: 0,
});

let history = newHistory();
let unsettled = 0;
/** @type {NodeJS.Timeout | undefined} */
let ticker;

/**
 * @param {import('../..').RateLimiter} limiter
 * @param {string} id
 * @param {number} cost
 */
async function call(limiter, id, cost) {
  const start = performance.now();
  unsettled++;
  const result = await limiter
    .limit(id, { cost })
    .catch((error) => void history.errors.push(error.message));
  unsettled--;
  history.calls++;
  history.degraded += Number(result?.degraded ?? false);
  history.longestWait = Math.max(history.longestWait, performance.now() - start);
  return result;
}

/**
 * @param {string} way
 * @param {string} url
 * @param {string} seed
 */
async function start(way, url, seed) {
  const options = { ...(await STORES[way](url)), timeoutMs: TIMEOUT_MS, onError() {} };
  const contested = createRateLimiter({ ...options, ...CONTESTED, fallback: 'memory' });
  const audited = createRateLimiter({ ...options, ...AUDITED, fallback: 'deny' });
  const random = seededRandom(seed);
  let audits = 0;

  async function contest() {
    const key = random(CONTESTED_KEYS);
    const cost = key % 2 ? 1 : 1 + random(4);
    const result = await call(contested, String(key), cost);
    if (result?.allowed && !result.degraded)
      history.admissions.push({ key, cost, resetTime: result.resetTime });
  }

  // An identifier that is used once shows exactly what that one call was charged, and when.
  async function audit() {
    const [id, cost] = [`${seed}:${audits++}`, 1 + random(2)];
    const result = await call(audited, id, cost);
    history.audits.push({
      id,
      cost,
      settledAt: Date.now(),
      remaining: result?.allowed ? result.remaining : undefined,
    });
  }

  ticker = setInterval(() => {
    for (let made = 0; made < CONTESTED_CALLS_PER_TICK; made++) void contest();
    void audit();
  }, TICK_MS);
}

function collect() {
  const collected = history;
  history = newHistory();
  return collected;
}

function memory() {
  globalThis.gc?.();
  return process.memoryUsage.rss();
}

serve({ start, collect, memory, stop: () => clearInterval(ticker), unsettled: () => unsettled });
