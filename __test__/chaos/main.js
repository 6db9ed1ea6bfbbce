'use strict';

// npm run chaos -- [--seconds 30] [--seed 1]
//
// Several processes call while Redis and their connections are disturbed. The seed fixes the faults
// and the calls, though not how they interleave.

const { parseArgs } = require('node:util');
const { createRateLimiter } = require('../..');
const { median } = require('../../bench/numbers');
const { redisVersion } = require('../support/servers/binary');
const { startChild } = require('../support/child');
const { startProxy } = require('../support/servers/proxy');
const { startRedis } = require('../support/servers/server');
const { sleep } = require('../support/wait');
const { checkAudit, checkWindows } = require('./checks');
const { FAULTS } = require('./faults');
const { AUDITED, TIMEOUT_MS, seededRandom } = require('./plan');

/** @import { Admission, Audit, History } from './checks' */
/** @import { RedisServer } from '../support/servers/server' */

const WAYS = ['url', 'url', 'ioredis', 'node-redis'];
const CALM_MS = 1200;
/** Measuring memory blocks a worker's loop, which must not be taken for a wait on the next fault. */
const CATCH_UP_MS = 100;
/** A shorter run can't tell a leak from a heap that is still warming up. */
const SECONDS_TO_JUDGE_MEMORY = 300;
const MOST_MEMORY_GROWTH = 1.1;

const { values: flags } = parseArgs({
  options: { seconds: { type: 'string', default: '30' }, seed: { type: 'string', default: '1' } },
});

class Findings {
  /** @type {string[]} */
  problems = [];
  /** @type {Admission[]} */
  admissions = [];
  /** @type {number[][]} Each worker's memory, after each fault. */
  memory = WAYS.map(() => []);
  totals = { faults: 0, calls: 0, degraded: 0, audits: 0 };
  longestWait = 0;
  longestRecovery = 0;

  /**
   * @param {History} history
   * @param {number} [healedAt]
   */
  add({ admissions, audits, errors, calls, degraded, longestWait }, healedAt) {
    admissions.forEach((admission) => this.admissions.push(admission));
    this.problems.push(...new Set(errors));
    this.totals.calls += calls;
    this.totals.degraded += degraded;
    this.totals.audits += audits.length;
    this.longestWait = Math.max(this.longestWait, longestWait);
    if (!healedAt) return;
    const lastDegraded = audits.findLastIndex(({ remaining }) => remaining === undefined);
    const back = audits.find(
      ({ settledAt }, index) => index > lastDegraded && settledAt >= healedAt,
    );
    if (back) this.longestRecovery = Math.max(this.longestRecovery, back.settledAt - healedAt);
    else this.problems.push('A process had not recovered before the next fault');
  }

  /** Compares the last fifth of the run with the second. */
  memoryGrowth() {
    return this.memory.map((samples) => {
      const fifth = Math.max(1, Math.floor(samples.length / 5));
      return [samples.slice(fifth, 2 * fifth), samples.slice(-fifth)].map(
        (part) => median(part) / 2 ** 20,
      );
    });
  }
}

/**
 * @param {RedisServer} redis
 * @param {Audit[]} audits
 */
async function checkAudits({ admin }, audits) {
  const auditor = createRateLimiter({ redisClient: admin, ...AUDITED, timeoutMs: 10_000 });
  const check = async (/** @type {Audit} */ audit) => {
    const [, score] = await admin.zrange(auditor.buildKey(audit.id), 0, '0', 'WITHSCORES');
    const [{ remaining }] = await Promise.all([auditor.peek(audit.id), auditor.reset(audit.id)]);
    return checkAudit(audit, AUDITED.maxRequests - remaining, Number(score));
  };
  const problems = [];
  // A few at a time, to leave the processors to the workers.
  for (let from = 0; from < audits.length; from += 100) {
    problems.push(...(await Promise.all(audits.slice(from, from + 100).map(check))).flat());
  }
  await auditor.disconnect();
  return problems;
}

/** @param {number} seconds */
async function run(seconds) {
  const [findings, random] = [new Findings(), seededRandom(flags.seed)];
  const redis = await startRedis();
  const proxy = await startProxy(redis);
  const workers = WAYS.map(() => startChild(require.resolve('./worker'), ['--expose-gc']));
  const askAll = (/** @type {string} */ name) =>
    Promise.all(workers.map((worker) => worker.call(name)));
  const review = async (/** @type {number | undefined} */ healedAt) => {
    /** @type {History[]} */
    const histories = await askAll('collect');
    histories.forEach((history) => findings.add(history, healedAt));
    findings.problems.push(
      ...(await checkAudits(
        redis,
        histories.flatMap(({ audits }) => audits),
      )),
    );
  };
  try {
    await Promise.all(
      workers.map((worker, index) =>
        worker.call('start', WAYS[index], proxy.url, `${flags.seed}.${index}`),
      ),
    );
    await sleep(CALM_MS);
    /** @type {string[]} Every kind comes up before any comes again. */
    const deck = [];
    for (const end = Date.now() + seconds * 1000; Date.now() < end; findings.totals.faults++) {
      if (deck.length === 0) deck.push(...Object.keys(FAULTS));
      const [name] = deck.splice(random(deck.length), 1);
      console.error(`  ${Math.ceil((end - Date.now()) / 1000)} s left: ${name}`);
      await FAULTS[name]({ redis, proxy, random });
      const healedAt = Date.now();
      await sleep(CALM_MS);
      await review(healedAt);
      (await askAll('memory')).forEach((bytes, index) => findings.memory[index].push(bytes));
      await sleep(CATCH_UP_MS);
    }
    await askAll('stop');
    await sleep(CALM_MS);
    await review(undefined);
    if ((await askAll('unsettled')).some(Boolean))
      findings.problems.push('Calls were left unsettled');
  } finally {
    await Promise.all([...workers.map((worker) => worker.stop()), proxy.stop(), redis.stop()]);
  }
  return findings;
}

async function main() {
  const seconds = Number(flags.seconds);
  if (!(seconds >= 5)) throw new Error('--seconds takes a number from 5');
  const findings = await run(seconds);
  const { totals, admissions } = findings;
  const growth = findings.memoryGrowth();
  const problems = findings.problems.concat(checkWindows(admissions));
  if (admissions.length === 0) problems.push('Nothing was admitted');
  if (
    seconds >= SECONDS_TO_JUDGE_MEMORY &&
    growth.some(([early, late]) => late > early * MOST_MEMORY_GROWTH)
  ) {
    problems.push('Memory grew');
  }
  const sizes = growth.map(
    ([early, late], index) => `${WAYS[index]} ${early.toFixed(0)} to ${late.toFixed(0)}`,
  );
  console.log(`Seed ${flags.seed}, ${seconds} s on ${redisVersion()}: ${totals.faults} faults, ${totals.calls} calls, ${totals.degraded} degraded
Checked ${admissions.length} admissions against their windows, and ${totals.audits} calls against their charges
Longest wait: ${findings.longestWait.toFixed(0)} ms (aim: ${TIMEOUT_MS + 50} ms, with timeoutMs ${TIMEOUT_MS})
Longest recovery: ${findings.longestRecovery} ms (aim: under 1000 ms)
Memory in MiB, early to late: ${sizes.join(', ')}
${problems.length} problems`);
  problems.slice(0, 20).forEach((problem) => console.log(`  ${problem}`));
  process.exitCode = problems.length > 0 ? 1 : 0;
}

void main();
