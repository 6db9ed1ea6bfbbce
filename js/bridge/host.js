'use strict';

// What this thread's limiters share: the native side's connections, and its way to wake us.

const { NativeHost, HOST_TURNED } = require('./native');

/** @import { Batcher } from './batcher' */

/**
 * Held weakly, so that a dropped limiter is collected and its connections close.
 *
 * @type {Map<number, WeakRef<Batcher>>}
 */
const batchers = new Map();
const collected = new FinalizationRegistry((/** @type {number} */ id) => batchers.delete(id));
let lastId = 0;

/** @type {Set<Batcher>} Keeps those that still owe an answer. */
const busy = new Set();

/** @type {Set<Batcher>} Keeps those with a backlog, which doesn't hold the process open. */
const backlogged = new Set();

/** @type {InstanceType<typeof NativeHost> | undefined} */
let host;

function getHost() {
  // Both report a libuv version, and Bun aborts if it is used.
  const hasLibuv = !process.versions.bun && !process.versions.deno;
  // Tools such as jest ask the resource whether it keeps the process alive.
  return (host ??= new NativeHost(runWoken, { hasRef: () => busy.size > 0 }, hasLibuv));
}

function runWoken() {
  for (let id; (id = host?.nextWoken());) batchers.get(id)?.deref()?.run(HOST_TURNED);
}

/**
 * @param {Batcher} batcher
 * @returns {number} Its engine's id.
 */
function register(batcher) {
  batchers.set(++lastId, new WeakRef(batcher));
  collected.register(batcher, lastId);
  return lastId;
}

module.exports = { backlogged, busy, getHost, register };
