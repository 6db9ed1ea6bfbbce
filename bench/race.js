'use strict';

// Runs contenders against one load, in interleaved rounds.

const autocannon = require('autocannon');
const { startChild } = require('../__test__/support/child');
const { sleep } = require('../__test__/support/wait');
const { isPeer } = require('./contenders');
const { median, quantile } = require('./numbers');

/** @import { RedisServer } from '../__test__/support/servers/server' */
/** @import { Load } from './loads' */

/** @typedef {{ url: string, servers: RedisServer[] }} Arena */
/** @typedef {{ rounds: number, roundMs: number }} Effort */
/** @typedef {ReturnType<typeof startChild>} Worker */

/** For the compiler, in a new process. */
const FIRST_WARM_UP_MS = 1000;

const startWorker = () => startChild(require.resolve('./worker'));

/**
 * @param {Arena} arena
 * @param {string} section
 * @param {string[]} fields
 */
async function sumInfo({ servers }, section, ...fields) {
  const reports = await Promise.all(servers.map((server) => server.info(section)));
  return reports
    .flatMap((report) => fields.map((field) => Number(report[field])))
    .reduce((a, b) => a + b);
}

/**
 * @param {Worker} worker
 * @param {string} name
 * @param {Arena} arena
 * @param {Load} load
 */
async function openFresh(worker, name, { url, servers }, load) {
  await Promise.all(servers.map((server) => server.admin.flushall()));
  const setup = {
    url,
    isCluster: servers.length > 1,
    windowSize: load.windowSize,
    limit: load.limit,
    prefix: 'rl',
  };
  await worker.call('open', name, setup, load);
}

/**
 * @param {number} port
 * @param {number} connections
 * @param {number} durationMs
 */
async function driveHttp(port, connections, durationMs) {
  /** @type {number[]} */
  const latencies = [];
  const options = {
    url: `http://127.0.0.1:${port}/`,
    connections,
    duration: durationMs / 1000,
    sampleInt: 50,
  };
  const start = performance.now();
  let end = start;
  /** @type {autocannon.Result} */
  const result = await new Promise((resolve, reject) => {
    const run = autocannon(options, (error, done) => (error ? reject(error) : resolve(done)));
    run.on('response', (_client, _status, _bytes, ms) => {
      latencies.push(ms);
      end = performance.now();
    });
  });
  await sleep(50);
  return {
    calls: latencies.length,
    wrong: result.non2xx + result.errors,
    seconds: (end - start) / 1000,
    latencies,
  };
}

/**
 * @param {Worker} worker
 * @param {string} name
 * @param {Arena} arena
 * @param {Load} load
 * @param {number} roundMs
 */
async function runRound(worker, name, arena, load, roundMs) {
  await openFresh(worker, name, arena, load);
  const port = load.http && (await worker.call('listen'));
  const drive = (/** @type {number} */ ms) =>
    port ? driveHttp(port, load.inFlight, ms) : worker.call('drive', ms);
  const usage = async () => ({
    ...(await worker.call('usage')),
    redisUs: 1e6 * (await sumInfo(arena, 'cpu', 'used_cpu_sys', 'used_cpu_user')),
  });
  const warmUp = await drive(load.warmUpMs);
  const before = await usage();
  const { calls, wrong, seconds, latencies } = await drive(roundMs);
  const after = await usage();
  await worker.call('close');
  return {
    rate: calls / seconds,
    p50: quantile(latencies, 0.5),
    p99: quantile(latencies, 0.99),
    nodeUs: (after.cpuUs - before.cpuUs) / calls,
    redisUs: (after.redisUs - before.redisUs) / calls,
    rss: after.rss,
    redisBytes: await sumInfo(arena, 'memory', 'used_memory'),
    wrong: (wrong + warmUp.wrong) / (calls + warmUp.calls),
  };
}

/** @typedef {Awaited<ReturnType<typeof runRound>>} Round */

/**
 * @param {string} name
 * @param {Round[]} rounds
 */
function summarise(name, rounds) {
  const all = (/** @type {keyof Round} */ field) => rounds.map((round) => round[field]);
  const fields = /** @type {(keyof Round)[]} */ (Object.keys(rounds[0]));
  const medians = /** @type {Round} */ (
    Object.fromEntries(fields.map((field) => [field, median(all(field))]))
  );
  const [slowest, fastest] = [Math.min(...all('rate')), Math.max(...all('rate'))];
  return { ...medians, name, slowest, fastest, wrong: Math.max(...all('wrong')) };
}

/**
 * @param {string[]} names
 * @param {Arena} arena
 * @param {Load} load
 * @param {Effort} effort
 */
async function race(names, arena, load, { rounds, roundMs }) {
  const lanes = names.map((name) => ({
    name,
    worker: startWorker(),
    results: /** @type {Round[]} */ ([]),
  }));
  try {
    for (const { name, worker } of lanes) {
      await runRound(worker, name, arena, { ...load, warmUpMs: FIRST_WARM_UP_MS }, 50);
    }
    for (let round = 0; round < rounds; round++) {
      console.error(`  ${load.title}: round ${round + 1} of ${rounds}`);
      // Each round starts with the next contender, so that none always follows the same one.
      for (const index of lanes.keys()) {
        const { name, worker, results } = lanes[(index + round) % lanes.length];
        results.push(await runRound(worker, name, arena, load, roundMs));
      }
    }
  } finally {
    await Promise.all(lanes.map(({ worker }) => worker.stop()));
  }
  const standings = lanes.map(({ name, results }) => summarise(name, results));
  const [fastestPeer] = standings
    .filter(({ name }) => isPeer(name))
    .sort((a, b) => b.rate - a.rate);
  return { load, standings, fastestPeer, ours: standings[0] };
}

/** @typedef {Awaited<ReturnType<typeof race>>} Race */

module.exports = { openFresh, race, startWorker };
