'use strict';

// How long one script call can hold Redis up when a sorted set is huge.

const assert = require('node:assert/strict');
const fs = require('node:fs');
const { createRateLimiter } = require('..');
const { eventually } = require('../__test__/support/wait');
const { figure, median, table } = require('./numbers');

/** @import { RedisServer } from '../__test__/support/servers/server' */

/** @typedef {{ cost: number, halved?: boolean }} Log With `halved`, every other one is refunded. */

const FILL = fs.readFileSync(require.resolve('./fill.lua'), 'utf8');
const SCRIPT = fs.readFileSync(require.resolve('../lua/sliding_window.lua'), 'utf8');
const [LIMIT, HOUR_MS, FILL_SLICE] = [1e12, 3_600_000, 50_000];
/** At 0, Redis would log each command inside a script too, which slows the script. */
const LOGGED_FROM_US = 15;
const [ID, KEY, TEMPLATE] = ['log', 'long:log', 'template'];

/**
 * Microseconds for each script call that `work` causes.
 *
 * @param {RedisServer} server
 * @param {() => Promise<unknown>} work
 */
async function scriptTimes(server, work) {
  await eventually(async () => (await server.info('memory')).lazyfree_pending_objects === '0');
  await server.admin.slowlog('RESET');
  await work();
  const logged = /** @type {[number, number, number, string[]][]} */ (
    await server.admin.slowlog('GET', 1e6)
  );
  return logged.filter((entry) => /^eval/i.test(entry[3][0])).map((entry) => entry[2]);
}

/**
 * The script is called directly, since a limiter may split 64 calls over several batches.
 *
 * @param {RedisServer} server
 */
async function ordinaryBatchUs(server) {
  const keys = Array.from({ length: 64 }, (_, index) => `rl:user:${index}`);
  const sha = String(await server.admin.script('LOAD', SCRIPT));
  await server.admin.del(keys);
  const times = await scriptTimes(server, async () => {
    for (let call = 0n; call < 50n; call++) {
      const words = [0, 60_000, 0, 1, 60_000, 1000, String(3n * 10n ** 18n + call)];
      const reply = /** @type {unknown[]} */ (
        await server.admin.evalsha(sha, 64, ...keys, ...words)
      );
      assert.deepEqual(reply.slice(1), Array(64).fill(Number(call)));
    }
  });
  return median(times);
}

/**
 * Runs every case on one kind of log. Returns the longest call of each repeat, in ordinary batches.
 *
 * @param {RedisServer} server
 * @param {Log} log
 * @param {number} entries
 * @param {number} repeats
 */
async function runCases(server, { cost, halved = false }, entries, repeats) {
  const { admin, url } = server;
  const start = Date.now() - entries - 120_000;
  await admin.flushall();
  for (let first = 1; first <= entries; first += FILL_SLICE) {
    const last = Math.min(entries, first + FILL_SLICE - 1);
    await admin.eval(FILL, 1, TEMPLATE, start, first, last, entries, cost, String(halved));
  }
  const used = cost * (halved ? Math.floor(entries / 2) : entries);
  const common = { redisUrl: url, prefix: 'long', maxRequests: LIMIT, timeoutMs: 60_000 };
  const open = (/** @type {object} */ more) =>
    createRateLimiter({ ...common, denyCache: false, ...more });
  const hourly = open({ windowSize: 3600 });
  // The whole log is older than this one's window.
  const brief = open({ windowSize: 60, prefix: 'old' });

  /**
   * @param {typeof hourly} limiter
   * @param {number} usedBefore
   */
  async function admit(limiter, usedBefore) {
    const result = await limiter.limit(ID, { cost });
    assert.equal(result.remaining, LIMIT - usedBefore - cost);
    return result;
  }

  async function copyLog(key = KEY) {
    await admin.del(KEY, `old:${ID}`);
    await admin.copy(TEMPLATE, key);
    await admin.pexpireat(key, 2 * Math.ceil((Date.now() + HOUR_MS) / 2) + 1);
  }

  /** @type {Record<string, number[]>} */
  const longest = {};
  let batchUs = 0;
  /**
   * @param {string} title
   * @param {() => Promise<unknown>} work
   */
  async function time(title, work) {
    const times = await scriptTimes(server, work);
    (longest[title] ??= []).push(times.reduce((a, b) => Math.max(a, b), LOGGED_FROM_US) / batchUs);
  }

  const refundMany = () =>
    time('Refunds, after many whole ones', async () => {
      for (let call = 0; call < 50; call++)
        assert.equal(await hourly.refund(await admit(hourly, used)), cost);
    });

  /**
   * Its time goes by how much of the window the log spans, and is longest after a refund.
   *
   * @param {number} windowSize
   */
  async function convert(windowSize) {
    const [before, after] = ['sorted-set', 'compact'].map((storage) =>
      open({ windowSize, storage, prefix: 'converted' }),
    );
    await copyLog(after.buildKey(ID));
    await before.refund(await admit(before, used));
    const spanned = Math.round(entries / 10 / windowSize);
    await time(`Conversion to compact, spanning ${spanned}% of ${windowSize} s`, () =>
      admit(after, used),
    );
    assert.equal(await admin.type(after.buildKey(ID)), 'string');
    await Promise.all([before.disconnect(), after.disconnect(), admin.del(after.buildKey(ID))]);
  }

  /** @param {number} live Admissions that are still in the window. */
  async function outlive(live) {
    await copyLog(`old:${ID}`);
    if (live) await admin.zadd(`old:${ID}`, Date.now(), 'live');
    await time(live ? 'All entries but one have expired' : 'All entries have expired', async () => {
      for (let call = 0; call < 20; call++) await admit(brief, live + call * cost);
    });
  }

  try {
    for (let repeat = 0; repeat < repeats; repeat++) {
      await copyLog();
      batchUs = await ordinaryBatchUs(server);
      if (halved) {
        await refundMany();
        continue;
      }
      /** @type {any} */
      let admission;
      await time('An admission', async () => (admission = await admit(hourly, used)));
      // Under half the log's use, the entry that must leave is furthest from either end.
      const lowered = { cost, maxRequests: Math.ceil(used / 2) };
      await time('A denial', async () => assert(!(await hourly.limit(ID, lowered)).allowed));
      await time('A refund', async () => assert.equal(await hourly.refund(admission), cost));
      if (cost === 1) await refundMany();
      await convert(3600);
      await convert(entries / 1000 + 300);
      await copyLog();
      await time('`reset`', () => hourly.reset(ID));
      await admit(hourly, 0);
      await outlive(0);
      await outlive(1);
    }
  } finally {
    await Promise.all([hourly, brief].map((limiter) => limiter.disconnect()));
  }
  return longest;
}

/**
 * @param {RedisServer} server
 * @param {number} entries
 * @param {number} repeats
 */
async function measureStalls(server, entries, repeats) {
  await server.admin.config('SET', 'slowlog-log-slower-than', LOGGED_FROM_US);
  await server.admin.config('SET', 'slowlog-max-len', 1e6);
  // A small log first, so that no timed call has to load its script.
  await runCases(server, { cost: 7 }, 1000, 1);
  const plain = await runCases(server, { cost: 1 }, entries, repeats);
  const weighted = {
    ...(await runCases(server, { cost: 7 }, entries, repeats)),
    ...(await runCases(server, { cost: 7, halved: true }, entries, repeats)),
  };
  const cell = (/** @type {number[]} */ all) => figure(median(all));
  const rows = Object.keys(plain).map((title) => [
    title,
    cell(plain[title]),
    cell(weighted[title]),
  ]);
  const head = [
    `Longest script call with ${figure(entries)} entries, in batches`,
    'Cost 1',
    'Cost 7',
  ];
  const batch = `A batch of 64 keys at cost 1 took ${figure(await ordinaryBatchUs(server))} µs.`;
  return `${table(head, rows)}\n\n${batch} Repeats of each case: ${repeats}.`;
}

module.exports = { measureStalls };
