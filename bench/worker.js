'use strict';

// One contender's process.

const { once } = require('node:events');
const express = require('express');
const { serve } = require('../__test__/support/child');
const { sleep } = require('../__test__/support/wait');
const { CONTENDERS } = require('./contenders');

/** @import { Contender, Limiter, Setup } from './contenders' */
/** @import { Load } from './loads' */

/** Reading the clock for every call would cost more than a cached denial does. */
const CALLS_PER_TIMED_CALL = 17;

/** @type {Contender} */
let contender;
/** @type {Limiter} */
let limiter;
/** @type {import('node:http').Server | undefined} */
let server;
/** @type {Load} */
let load;
/** @type {any[]} Taken in turn, so a call's number says how many its key has had. */
let keys;
/** @type {(key: any) => Promise<any>} */
let decide;
/** @type {(outcome: any, call: number) => boolean} */
let isRight;
let nextCall = 0;

/**
 * @param {{ keys: number, limit: number }} part
 * @param {number} call From 0.
 */
const leftAfter = (part, call) => Math.max(-1, part.limit - Math.floor(call / part.keys) - 1);

/**
 * @param {string} name
 * @param {Setup} setup
 * @param {Load} nextLoad
 * @param {number} firstCall
 */
async function open(name, setup, nextLoad, firstCall) {
  [load, nextCall] = [nextLoad, firstCall];
  contender = await CONTENDERS[name](setup);
  await (load.parts ? openCombined(load.parts) : openSingle(name === 'original' ? 1 : load.cost));
}

/** @param {number} [cost] */
async function openSingle(cost) {
  const { expect, limit, windowSize, burst } = load;
  limiter = await contender.limiter({ prefix: 'rl', windowSize, limit, cost, burst });
  const { remainingIn } = limiter;
  decide = limiter.decide;
  keys = Array.from({ length: load.keys }, (_, index) => `user:${index}`);
  isRight = (outcome, call) =>
    expect === 'counted'
      ? remainingIn(outcome) === leftAfter(load, call)
      : remainingIn(outcome) < 0 === (expect === 'denied');
  // Slowly, since the original counts the calls of one millisecond once.
  for (let call = 0; expect === 'denied' && call < limit; call++) {
    await Promise.all(keys.map((key) => decide(key)));
    await sleep(2);
  }
}

/** @param {NonNullable<Load['parts']>} parts */
async function openCombined(parts) {
  const entries = Object.entries(parts);
  /** @type {Record<string, Limiter>} */
  const limiters = {};
  for (const [prefix, { limit }] of entries)
    limiters[prefix] = await contender.limiter({ prefix, windowSize: load.windowSize, limit });
  const combined = contender.combine(limiters);
  decide = combined.decide;
  keys = Array.from({ length: load.keys }, (_, index) =>
    Object.fromEntries(entries.map(([name, part]) => [name, `id:${index % part.keys}`])),
  );
  isRight = (outcome, call) =>
    entries.every(
      ([, part], index) => combined.remainingIn(outcome, index) === leftAfter(part, call),
    );
}

/** @param {number} durationMs */
async function drive(durationMs) {
  /** @type {number[]} */
  const latencies = [];
  let [calls, wrong, over] = [0, 0, false];
  const start = performance.now();

  async function callInTurn() {
    while (!over) {
      const call = nextCall++;
      const before = ++calls % CALLS_PER_TIMED_CALL === 0 ? performance.now() : 0;
      let outcome;
      try {
        outcome = await decide(keys[call % keys.length]);
      } catch (thrown) {
        if (thrown instanceof Error) throw thrown;
        outcome = thrown;
      }
      if (before > 0) {
        const after = performance.now();
        latencies.push(after - before);
        over ||= after - start > durationMs;
      }
      if (!isRight(outcome, call)) wrong++;
    }
  }

  await Promise.all(Array.from({ length: load.inFlight }, callInTurn));
  const seconds = (performance.now() - start) / 1000;
  return { calls, wrong, seconds, latencies: Float64Array.from(latencies) };
}

async function listen() {
  const app = express();
  app.use(limiter.middleware(() => keys[nextCall++ % keys.length]));
  app.get('/', (_, res) => res.json({ ok: true }));
  await once((server = app.listen(0, '127.0.0.1')), 'listening');
  return /** @type {import('node:net').AddressInfo} */ (server.address()).port;
}

async function close() {
  server?.close().closeAllConnections();
  server = undefined;
  await contender.close();
}

/** Over all threads. */
function cpuUs() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

serve({ close, cpuUs, drive, listen, open });
