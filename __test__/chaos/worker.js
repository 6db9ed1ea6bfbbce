'use strict';

// One process that keeps calling, whatever happens, and records what it is told.

const { serve } = require('../support/child');
const { eventually } = require('../support/wait');
const { audits } = require('./audits');
const { contests } = require('./contests');
const { seededRandom } = require('./plan');
const { Recorder } = require('./recorder');
const { openStore, watchClient } = require('./stores');

const TICK_MS = 40;
/** A slow review must not make the next one longer still. */
const MOST_STORIES_IN_A_ROUND = 300;

let recorder, contest, audit, ticker;
const stories = new Set();

function follow(story) {
  stories.add(story);
  story.finally(() => stories.delete(story));
}

async function start({ packageDir, features, topology, url, way, storage, timeoutMs, name }) {
  const product = require(packageDir);
  const store = await openStore(way, topology, url);
  const limiters = [];
  const onError = ({ message }) => (recorder.lastError = message);
  function create({ storage, ...options }) {
    const common = { ...store, timeoutMs, onError, ...(features.compact && { storage }) };
    limiters.push(product.createRateLimiter({ ...common, ...options }));
    return limiters.at(-1);
  }
  recorder = new Recorder(way);
  if (store.redisClient) recorder.clientLateSince = watchClient(store.redisClient, timeoutMs);
  process.on('warning', ({ code, message }) => {
    if (code === 'RATE_LIMIT_BACKLOG_DROPPED') recorder.history.errors.push(message);
  });
  const random = seededRandom(name);
  const context = { product, features, topology, name, storage, create, recorder, random };
  [contest, audit] = [contests(context), audits(context)];
  for (const limiter of limiters)
    await eventually(async () => !(await limiter.peek('warm')).degraded);
  return process.pid;
}

serve({
  start,
  go() {
    let ticks = 0;
    ticker = setInterval(() => {
      contest.tick();
      const hasRoom = recorder.history.audits.length < MOST_STORIES_IN_A_ROUND;
      if (ticks++ % 2 === 0 && hasRoom) follow(audit.tell());
    }, TICK_MS);
  },
  burst: (name, count) => contest.burst(name, count),
  settle: (receipts) => receipts.forEach((receipt) => follow(audit.settle(receipt))),
  collect: () => recorder.collect(),
  memory() {
    globalThis.gc();
    return process.memoryUsage.rss();
  },
  async finish() {
    clearInterval(ticker);
    await eventually(() => stories.size === 0).catch(() => {});
  },
});
