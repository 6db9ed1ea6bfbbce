'use strict';

// One contender's process.

const { once } = require('node:events');
const express = require('express');
const { serve } = require('../__test__/support/child');
const { sleep } = require('../__test__/support/wait');
const { CONTENDERS } = require('./contenders');

/** @import { Contender, Setup } from './contenders' */
/** @import { Load } from './loads' */

/** Reading the clock for every call would cost more than a cached denial does. */
const CALLS_PER_TIMED_CALL = 17;

/** @type {Contender | undefined} */
let contender;
/** @type {import('node:http').Server | undefined} */
let server;
/** @type {Load} */
let load;
/** @type {string[]} */
let keys;
/** @type {Float64Array} */
let callsByKey;
let nextKey = 0;

/**
 * @param {string} name
 * @param {Setup} setup
 * @param {Load} nextLoad
 */
async function open(name, setup, nextLoad) {
  load = nextLoad;
  keys = Array.from({ length: load.keys }, (_, index) => `user:${index}`);
  callsByKey = new Float64Array(load.keys);
  contender = await CONTENDERS[name]?.(setup);
  if (load.expect === 'denied') await fill(load.limit);
}

/**
 * Slowly, since the original counts the calls of one millisecond once.
 *
 * @param {number} callsPerKey
 */
async function fill(callsPerKey) {
  for (let call = 0; call < callsPerKey; call++) {
    await Promise.all(keys.map((key) => contender?.decide(key)));
    await sleep(2);
  }
}

/** @param {number} durationMs */
async function drive(durationMs) {
  const { decide, remainingIn } = /** @type {Contender} */ (contender);
  const { expect, limit } = load;
  /** @type {number[]} */
  const latencies = [];
  let [calls, wrong, over] = [0, 0, false];
  const start = performance.now();

  async function callInTurn() {
    while (!over) {
      const key = (nextKey = (nextKey + 1) % keys.length);
      const expected = expect === 'denied' ? -1 : limit - ++callsByKey[key];
      const before = ++calls % CALLS_PER_TIMED_CALL === 0 ? performance.now() : 0;
      let outcome;
      try {
        outcome = await decide(keys[key]);
      } catch (thrown) {
        if (thrown instanceof Error) throw thrown;
        outcome = thrown;
      }
      if (before > 0) {
        const after = performance.now();
        latencies.push(after - before);
        over ||= after - start > durationMs;
      }
      const remaining = remainingIn(outcome);
      if (expect === 'allowed' ? remaining < 0 : remaining !== Math.max(-1, expected)) wrong++;
    }
  }

  await Promise.all(Array.from({ length: load.inFlight }, callInTurn));
  const seconds = (performance.now() - start) / 1000;
  return { calls, wrong, seconds, latencies: Float64Array.from(latencies) };
}

async function listen() {
  const app = express();
  if (contender) app.use(contender.middleware(() => keys[(nextKey = (nextKey + 1) % keys.length)]));
  app.get('/', (_, res) => res.json({ ok: true }));
  await once((server = app.listen(0, '127.0.0.1')), 'listening');
  return /** @type {import('node:net').AddressInfo} */ (server.address()).port;
}

async function close() {
  server?.close().closeAllConnections();
  await contender?.close();
  server = contender = undefined;
}

/** Over all threads. */
function usage() {
  const { user, system } = process.cpuUsage();
  return { cpuUs: user + system, rss: process.memoryUsage.rss() };
}

serve({ close, drive, fill, listen, open, usage });
