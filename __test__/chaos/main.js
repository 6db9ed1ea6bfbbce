'use strict';

// Several processes call while Redis and their connections are disturbed. The seed fixes the faults
// and the calls, though not how they interleave.

const { loadavg } = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');
const { median } = require('../../bench/numbers');
const { redisVersion } = require('../support/servers/binary');
const { startChild } = require('../support/child');
const { sleep } = require('../support/wait');
const { Auditor } = require('./auditor');
const { RECOVERY_MS } = require('./checks');
const { FAULTS, followUnplannedFailover } = require('./faults');
const { Findings } = require('./findings');
const { featuresOf, seededRandom } = require('./plan');
const { STAGES, serversOf } = require('./stages');
const { watchForStalls } = require('./stalls');

/** @import { History } from './findings' */
/** @import { Stage } from './stages' */

const USAGE = `npm run chaos -- [options]
  --topology single|cluster|sentinel|twemproxy
  --seconds 30       It runs on until each fault has come up once.
  --seed 1
  --timeout-ms 1000  The workers' timeoutMs.
  --faults a,b       Only these, by the names that the run prints.
  --ways a,b         A worker for each: url, ioredis or node-redis.
  --package DIR      Another build, with only the features that it has.
It exits with 1 after a violation, and with 2 if the machine stalled too often to tell.`;

/** Long enough after a fault to see that calls are decided again. */
const CALM_MS = RECOVERY_MS + 500;
const FIRST_BURST = 30_000;
const LARGEST_BURST = 200_000;
/** A burst is sized to keep Redis busy for this many timeouts. */
const BURST_TIMEOUTS = 3;
/** A shorter run can't tell a leak from a heap that is still warming up. */
const SECONDS_TO_JUDGE_MEMORY = 300;
const MOST_MEMORY_GROWTH = 1.25;
const MOST_STALLED = 0.1;

function readFlags() {
  const { values } = parseArgs({
    options: {
      topology: { type: 'string', default: 'single' },
      seconds: { type: 'string', default: '30' },
      seed: { type: 'string', default: '1' },
      'timeout-ms': { type: 'string', default: '1000' },
      faults: { type: 'string' },
      ways: { type: 'string', default: 'url,url,ioredis,node-redis' },
      package: { type: 'string' },
    },
  });
  const listOf = (/** @type {string} */ text) => text.split(',').map((item) => item.trim());
  const known = Object.keys(FAULTS[values.topology] ?? {});
  const flags = {
    ...values,
    seconds: Number(values.seconds),
    timeoutMs: Number(values['timeout-ms']),
    faults: values.faults ? listOf(values.faults) : known,
    ways: listOf(values.ways),
    packageDir: path.resolve(values.package ?? path.join(__dirname, '../..')),
  };
  const isValid =
    known.length > 0 &&
    flags.seconds >= 0 &&
    flags.timeoutMs >= 100 &&
    flags.faults.every((name) => known.includes(name)) &&
    flags.ways.every((way) => ['url', 'ioredis', 'node-redis'].includes(way));
  if (!isValid) throw new Error(`${USAGE}\nThis topology's faults: ${known.join(', ')}`);
  return flags;
}

class Run {
  faults = 0;
  #burstSize = FIRST_BURST;

  /**
   * @param {ReturnType<typeof readFlags>} flags
   * @param {Stage} stage
   * @param {Findings} findings
   */
  constructor(flags, stage, findings) {
    this.flags = flags;
    this.stage = stage;
    this.findings = findings;
    this.random = seededRandom(flags.seed);
    this.workers = flags.ways.map(() =>
      startChild(require.resolve('./worker'), ['--expose-gc', '--no-warnings']),
    );
    /** @type {number[][]} Each worker's, after each fault. */
    this.memory = flags.ways.map(() => []);
  }

  /**
   * @param {string} name
   * @param {unknown[]} args
   */
  #askAll(name, ...args) {
    return Promise.all(this.workers.map((worker) => worker.call(name, ...args)));
  }

  /** @param {Record<string, boolean>} features */
  async run(features) {
    const { flags, stage, findings } = this;
    const pids = await Promise.all(
      this.workers.map((worker, index) =>
        worker.call('start', {
          ...flags,
          features,
          url: stage.url,
          way: flags.ways[index],
          storage: index % 2 ? 'compact' : 'sorted-set',
          name: `${flags.seed}.${index}`,
        }),
      ),
    );
    const processes = () =>
      /** @type {[string, number | undefined][]} */ ([
        ...pids.map((pid, index) => [`worker ${index}`, pid]),
        ...serversOf(stage).map(({ port, child }) => [`Redis on ${port}`, child?.pid]),
        ...(stage.otherProcesses ?? []),
      ]);
    const stopWatching = watchForStalls(processes, flags.timeoutMs / 4, (stall) =>
      findings.addStall(stall),
    );
    await this.#askAll('go');
    await sleep(CALM_MS);
    await this.#review();
    /** @type {string[]} Every kind comes up before any comes again. */
    const deck = [];
    const end = Date.now() + flags.seconds * 1000;
    for (; Date.now() < end || this.faults < flags.faults.length; this.faults++) {
      if (deck.length === 0) deck.push(...flags.faults);
      await this.#round(deck.splice(this.random(deck.length), 1)[0]);
    }
    findings.beginFault('the end', loadavg()[0]);
    // The second time is for the receipts that the first hands on.
    for (let time = 0; time < 2; time++) await this.#askAll('finish').then(() => this.#review());
    const now = Date.now();
    /** @type {History[]} */
    const last = await this.#askAll('collect');
    if (last.some(({ oldestPending }) => oldestPending < now))
      findings.report([{ at: now, kind: 'unsettled', text: 'calls were left pending' }]);
    stopWatching();
  }

  /** @param {string} name */
  async #round(name) {
    const { flags, stage, findings } = this;
    const index = this.random(stage.shards.length);
    const { outages, losses, busyKeys } = findings;
    const scene = {
      stage,
      shard: stage.shards[index],
      // Its own, so that however many draws a fault makes, the later ones stay the same.
      random: seededRandom(`${flags.seed} fault ${this.faults}`),
      timeoutMs: flags.timeoutMs,
      busyKeys,
      outages,
      losses,
      burst: () => this.#burst(),
    };
    const from = Date.now();
    findings.beginFault(`#${this.faults} ${name}, shard ${index}`, loadavg()[0]);
    await FAULTS[flags.topology][name](scene);
    await sleep(CALM_MS);
    for (const shard of stage.shards) {
      if (await followUnplannedFailover({ ...scene, shard }, from))
        findings.addStall({ name: 'a primary, which was failed over,', from, to: Date.now() });
    }
    await this.#review();
    (await this.#askAll('memory')).forEach((bytes, worker) => this.memory[worker].push(bytes));
  }

  async #review() {
    /** @type {History[]} */
    const histories = await this.#askAll('collect');
    await this.findings.review(histories);
    // They are settled by the next process, during the next fault.
    await Promise.all(
      this.workers.map((worker, index) => worker.call('settle', histories.at(index - 1)?.receipts)),
    );
  }

  /** Each burst is sized by what the one before cost the busiest server. */
  async #burst() {
    const stats = () => Promise.all(this.stage.shards.map(({ primary }) => primary.scriptStats()));
    const [size, before] = [this.#burstSize, await stats()];
    const offered = await this.#askAll('burst', this.faults, size / this.workers.length);
    const busyMs = Math.max(...(await stats()).map(({ ms }, index) => ms - before[index].ms));
    const fitting = (size * BURST_TIMEOUTS * this.flags.timeoutMs) / busyMs;
    this.#burstSize = Math.min(LARGEST_BURST, Math.ceil(fitting));
    const offeredMs = Math.max(...offered);
    const overload = `${(busyMs / offeredMs).toFixed(1)} times what it can take`;
    this.findings.log(
      `  ${size} calls in ${offeredMs} ms took Redis ${busyMs.toFixed(0)} ms: ${overload}`,
    );
  }
}

/**
 * Compares the last fifth of the run with the second, in MiB.
 *
 * @param {number[]} samples
 */
function earlyAndLate(samples) {
  const fifth = Math.max(1, Math.floor(samples.length / 5));
  const early = samples.length > 1 ? samples.slice(fifth, 2 * fifth) : samples;
  return [early, samples.slice(-fifth)].map((part) => Math.round(median(part) / 2 ** 20));
}

/**
 * @param {Run} run
 * @param {Record<string, boolean>} features
 * @param {number} elapsedMs
 * @returns {number} The exit code.
 */
function conclude({ flags, findings, memory, faults }, features, elapsedMs) {
  const { totals, calls, violations } = findings;
  const sizes = memory.map(earlyAndLate);
  /** @type {(kind: string, text: string) => void} */
  const report = (kind, text) => findings.report([{ at: Date.now(), kind, text }]);
  const grew = sizes.some(([early, late]) => late > early * MOST_MEMORY_GROWTH);
  if (grew && flags.seconds >= SECONDS_TO_JUDGE_MEMORY) report('memory', 'a worker grew');
  if (totals.admissions === 0 || totals.audits === 0) report('idle', 'nothing was checked');

  const list = (/** @type {Record<string, number>} */ counts) =>
    Object.entries(counts)
      .map(([name, count]) => `${count} ${name}`)
      .join(', ') || 'none';
  const lacking = Object.keys(features).filter((name) => !features[name]);
  const isInconclusive = totals.unjudged > 0 && totals.stalledMs > MOST_STALLED * elapsedMs;
  console.log(`
${flags.topology}, seed ${flags.seed}, ${Math.round(elapsedMs / 1000)} s on ${redisVersion()}, timeoutMs ${flags.timeoutMs}: ${faults} faults
Features that this build lacks: ${lacking.join(', ') || 'none'}
Decided by Redis: ${list(calls)}
Degraded or failed: ${totals.failures}, the slowest limit call after ${findings.longestFailure} ms
Checked ${totals.admissions} admissions against their windows, and ${totals.audits} identifiers against their calls
Stalls of the machine: ${totals.stalls}, for ${totals.stalledMs} ms, leaving ${totals.unjudged} degraded calls unjudged${isInconclusive ? ': INCONCLUSIVE' : ''}
Memory in MiB, early to late: ${sizes.map((pair, index) => `${flags.ways[index]} ${pair.join(' to ')}`).join(', ')}
Violations: ${list(violations)}`);
  if (Object.keys(violations).length > 0) return 1;
  return isInconclusive ? 2 : 0;
}

async function main() {
  const flags = readFlags();
  const product = require(flags.packageDir);
  const features = featuresOf(product);
  if (!flags.package && !Object.values(features).every(Boolean))
    throw new Error(`This build lacks a feature: ${JSON.stringify(features)}`);
  const stage = await STAGES[flags.topology]();
  const findings = new Findings(() => new Auditor(product, stage.url), console.log);
  const run = new Run(flags, stage, findings);
  const start = Date.now();
  try {
    await run.run(features);
    return conclude(run, features, Date.now() - start);
  } finally {
    await Promise.all(run.workers.map((worker) => worker.stop()));
    await stage.stop();
  }
}

// Exiting, unlike dying of the signal, stops the servers.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

main().then(process.exit, (error) => {
  console.error(error);
  process.exit(1);
});
