'use strict';

// What the script's short cuts buy: Redis's time with and without them, under a clock that is set.

const assert = require('node:assert/strict');
const { SCRIPT, loadWithClock, withoutShortCuts } = require('../__test__/support/scripts');
const { figure, table } = require('./numbers');

/** @import { RedisServer } from '../__test__/support/servers/server' */
/** @import { Plan } from './main' */

/** @typedef {[keys: string[], args: (string | number)[]]} ScriptCall */
/** @typedef {{ policy?: (string | number)[], calls?: number }} Heading */
/** @typedef {(keys: string[], id: string) => ScriptCall[]} Job */

const WINDOW_MS = 12_000;
const PASS_MS = 1050;
const KEYS = 64;
const POLICY = [0, 0, 1, WINDOW_MS, 1e6, 'default', 1000, 1];
const TWO_WINDOWS = [0, 0, 2, 1000, 1e6, 'burst', WINDOW_MS, 1e6, 'default', 1000, 1];

/** @type {(keys: string[], verb: string, step: (string | number)[], more?: Heading) => ScriptCall} */
const batch = (keys, verb, step, { policy = POLICY, calls = 1 } = {}) => [
  keys,
  [
    ...[0, 'server', 1, ...policy],
    ...[verb, keys.length, calls, 0, 1, 1, step.length - 2],
    ...keys.flatMap(() => step),
  ],
];

/** @type {Job} */
const plain = (keys, id) => [[keys, [0, WINDOW_MS, 0, 1, WINDOW_MS, 1000, id, 'server']]];
/** @type {Job} */
const costly = (keys, id) => [batch(keys, 'take', [id, 7])];
/** @type {(job: Job) => Job} */
const oneByOne = (job) => (keys, id) => keys.flatMap((key) => job([key], id));

/** @type {Record<string, Job>} */
const JOBS = {
  'Steady keys': plain,
  'At cost 7': costly,
  'Two windows': (keys, id) => [batch(keys, 'take', [id, 1], { policy: TWO_WINDOWS })],
  'Ten calls at cost 7 on each key': (keys, id) => [batch(keys, 'take', [id, 7], { calls: 10 })],
  '`reserve` and `settle`': (keys, id) => [
    batch(keys, 'take', [`r${id}`, 100]),
    batch(keys, 'settle', [`r${id}`, 60, 100]),
  ],
  'One call at a time': oneByOne(plain),
  'The same at cost 7': oneByOne(costly),
};

/** @param {any} answer */
const isAdmission = (answer) => Number.isInteger(answer) || answer[0][1] > 0;

/**
 * @param {RedisServer} server
 * @param {Plan} plan
 */
async function measureShortCuts({ admin }, { isSmoke }) {
  const scripts = [SCRIPT, withoutShortCuts()];
  const runs = await Promise.all(scripts.map((script) => loadWithClock(admin, script)));
  const usedUs = async () =>
    Number(/cmdstat_evalsha:calls=\d+,usec=(\d+)/.exec(await admin.info('commandstats'))?.[1] ?? 0);
  const [unmeasured, measured] = isSmoke ? [1, 2] : [25, 100];
  // Keys must not expire by Redis's own clock.
  const start = Date.now() + 86_400_000;
  const rows = [];
  for (const [title, job] of Object.entries(JOBS)) {
    const totals = runs.map(() => 0);
    for (let pass = 0; pass < unmeasured + measured; pass++) {
      for (const [variant, run] of runs.entries()) {
        const names = Array.from({ length: KEYS }, (_, key) => `${title}:${variant}:${key}`);
        const before = await usedUs();
        for (const [keys, args] of job(names, `4815162342108${100_000 + pass}`)) {
          const reply = await run(start + pass * PASS_MS, keys, args);
          assert(reply.length > 1 && reply.every(isAdmission), `A call failed: ${reply}`);
        }
        if (pass >= unmeasured) totals[variant] += (await usedUs()) - before;
      }
    }
    rows.push([title, ...totals.map((us) => figure(us / measured / KEYS))]);
  }
  return { text: table(['In the script, µs', 'With short cuts', 'Without'], rows), targets: [] };
}

module.exports = { measureShortCuts };
