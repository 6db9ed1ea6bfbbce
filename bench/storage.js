'use strict';

// What a log costs in Redis: bytes, and time as it grows.

const { createRateLimiter } = require('..');
const { LOADS } = require('./loads');
const { figure, median, table } = require('./numbers');
const { openFresh, startWorker } = require('./race');

/** @import { RedisServer } from '../__test__/support/servers/server' */

const CALLS_PER_ROUND = 200;
const ROUNDS = 9;
const HIGH_LIMIT = 1e12;

/**
 * @param {RedisServer} server
 * @param {string} key
 */
const bytesOf = async ({ admin }, key) =>
  figure(Number(await admin.call('MEMORY', 'USAGE', key, 'SAMPLES', 0)));

/**
 * @param {RedisServer} server
 * @param {string[]} names
 */
async function bytesPerKey(server, names) {
  const worker = startWorker();
  const rows = [];
  for (const name of names) {
    const row = [name];
    for (const calls of [1, 100, 1000]) {
      await openFresh(
        worker,
        name,
        { url: server.url, servers: [server] },
        { ...LOADS.spread, keys: 1 },
      );
      await worker.call('fill', calls);
      row.push(await bytesOf(server, 'rl:user:0'));
      await worker.call('close');
    }
    rows.push(row);
  }
  await worker.stop();
  const limiter = createRateLimiter({
    redisUrl: server.url,
    maxRequests: HIGH_LIMIT,
    prefix: 'rl',
  });
  await limiter.limit('user:1', { cost: 1_000_000 });
  await limiter.disconnect();
  const head = ['Bytes per key', '1 request', '100 requests', '1,000 requests'];
  return `${table(head, rows)}\n\nOne request with a cost of 1,000,000 takes ${await bytesOf(server, 'rl:user:1')} bytes.`;
}

/** @param {RedisServer} server */
async function timeByLength(server) {
  const limiter = createRateLimiter({
    redisUrl: server.url,
    windowSize: 3600,
    maxRequests: HIGH_LIMIT,
    denyCache: false,
  });

  /**
   * Microseconds in the script for one call, on a fresh log.
   *
   * @param {number} entries
   * @param {number} cost
   * @param {boolean} allowed A denial is under half the log's use, the furthest from either end.
   */
  async function measure(entries, cost, allowed) {
    await limiter.reset('log');
    // A few at a time: a long run of calls would be stored as one entry.
    for (let made = 0; made < entries; made += 20)
      await Promise.all(Array.from({ length: 20 }, () => limiter.limit('log', { cost })));
    await server.admin.config('RESETSTAT');
    const options = { cost, maxRequests: allowed ? HIGH_LIMIT : (entries * cost) / 2 };
    for (let call = 0; call < CALLS_PER_ROUND; call++) {
      if ((await limiter.limit('log', options)).allowed !== allowed)
        throw new Error('A wrong decision');
    }
    return Number(
      /usec_per_call=([\d.]+)/.exec((await server.info('commandstats')).cmdstat_evalsha)?.[1],
    );
  }

  const rows = [];
  for (const cost of [1, 7]) {
    for (const allowed of [true, false]) {
      /** @type {[number[], number[]]} */
      const [short, long] = [[], []];
      for (let round = 0; round < ROUNDS; round++) {
        short.push(await measure(1000, cost, allowed));
        long.push(await measure(10_000, cost, allowed));
      }
      const figures = [median(short), median(long), median(long) / median(short)];
      rows.push([`Cost ${cost}, ${allowed ? 'allowed' : 'denied'}`, ...figures.map(figure)]);
    }
  }
  await limiter.disconnect();
  return table(['µs in Redis for a lone call', '1,000 entries', '10,000 entries', 'Ratio'], rows);
}

module.exports = { bytesPerKey, timeByLength };
