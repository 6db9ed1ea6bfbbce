'use strict';

// Runs contenders against one load, in interleaved rounds.

const autocannon = require('autocannon');
const { startChild } = require('../__test__/support/child');
const { sleep } = require('../__test__/support/wait');
const { quantile, sum } = require('./numbers');

/** @import { RedisServer } from '../__test__/support/servers/server' */
/** @import { Load } from './loads' */

/** @typedef {{ servers: RedisServer[], rounds: number, roundMs: number, baseline?: string }} Plan */
/** @typedef {{ name: string, workers: ReturnType<typeof startChild>[] }} Lane */

/** For the compiler, in a new process. */
const FIRST_WARM_UP_MS = 800;

/** @param {RedisServer[]} servers */
async function redisCpuUs(servers) {
  const reports = await Promise.all(servers.map((server) => server.info('cpu')));
  return 1e6 * sum(reports.map((cpu) => Number(cpu.used_cpu_sys) + Number(cpu.used_cpu_user)));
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
 * @param {Lane} lane
 * @param {Load} load
 * @param {Plan} plan
 */
async function runRound({ name, workers }, load, { servers, roundMs, baseline }) {
  /** @type {(...call: [string, ...unknown[]]) => Promise<any[]>} */
  const callAll = (...call) => Promise.all(workers.map((worker) => worker.call(...call)));
  await Promise.all(servers.map((server) => server.admin.flushall()));
  const setup = { url: servers[0].url, isCluster: load.cluster, baseline };
  // A fleet shares the keys, and each process starts at a different one.
  const stride = Math.floor(load.keys / workers.length);
  await Promise.all(
    workers.map((worker, at) => worker.call('open', name, setup, load, at * stride)),
  );
  const port = load.http && (await workers[0].call('listen'));
  const drive = async (/** @type {number} */ ms) =>
    port ? [await driveHttp(port, load.inFlight, ms)] : callAll('drive', ms);
  const usage = async () => [sum(await callAll('cpuUs')), await redisCpuUs(servers)];

  const warmUps = await drive(load.warmUpMs);
  const before = await usage();
  const runs = await drive(roundMs);
  const after = await usage();
  await callAll('close');

  const calls = sum(runs.map((run) => run.calls));
  const latencies = runs.flatMap((run) => [...run.latencies]);
  return {
    rate: sum(runs.map((run) => run.calls / run.seconds)),
    p50: quantile(latencies, 0.5),
    p99: quantile(latencies, 0.99),
    nodeUs: (after[0] - before[0]) / calls,
    redisUs: (after[1] - before[1]) / calls,
    wrong: sum([...warmUps, ...runs].map((run) => run.wrong)),
  };
}

/** @typedef {Awaited<ReturnType<typeof runRound>>} Round */

/**
 * @param {string[]} names
 * @param {Load} load
 * @param {Plan} plan
 * @returns {Promise<Record<string, Round[]>>}
 */
async function race(names, load, plan) {
  const start = () => startChild(require.resolve('./worker'));
  // One fleet serves every contender, since a fleet for each would take gigabytes.
  const fleet = load.processes ? Array.from({ length: load.processes }, start) : undefined;
  const lanes = names.map((name) => ({ name, workers: fleet ?? [start()] }));
  /** @type {Record<string, Round[]>} */
  const rounds = Object.fromEntries(names.map((name) => [name, []]));
  try {
    for (const lane of lanes)
      await runRound(lane, { ...load, warmUpMs: FIRST_WARM_UP_MS }, { ...plan, roundMs: 50 });
    for (let round = 0; round < plan.rounds; round++) {
      // There and back, so that a drift in the machine's speed favours no one.
      for (const lane of round % 2 ? lanes.toReversed() : lanes)
        rounds[lane.name].push(await runRound(lane, load, plan));
    }
  } finally {
    const workers = fleet ?? lanes.flatMap((lane) => lane.workers);
    await Promise.all(workers.map((worker) => worker.stop()));
  }
  return rounds;
}

module.exports = { race };
