'use strict';

// npm run bench -- [options]
//
//   --suite speed,size,stall  With --load, only speed by default.
//   --load spread,...         See loads.js.
//   --contenders compact,...  See contenders.js. "peers" is those that can win the load.
//   --baseline DIR            Races another build of this package too.
//   --rounds 11 --round-ms 400
//   --window 30               In seconds, for the size suite, which runs for two of them.
//   --entries 1000000         For the stall suite.
//   --write                   Puts what was measured in the docs, and keeps the other figures.

const os = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');
const prettier = require('prettier');
const { redisVersion } = require('../__test__/support/servers/binary');
const { startRedis } = require('../__test__/support/servers/server');
const { startCluster } = require('../__test__/support/servers/topologies');
const { CONTENDERS, PEERS } = require('./contenders');
const { LOADS } = require('./loads');
const { publish } = require('./publish');
const { race } = require('./race');
const { detail, standingsOf } = require('./report');
const { measureSizes } = require('./size');
const { measureStalls } = require('./stall');

/** @import { RedisServer } from '../__test__/support/servers/server' */
/** @import { Load } from './loads' */

const PUBLISHED = ['sorted-set', 'compact', 'peers'];
const MOST_STALL_REPEATS = 3;

const { values: flags } = parseArgs({
  options: {
    suite: { type: 'string' },
    load: { type: 'string' },
    contenders: { type: 'string', default: PUBLISHED.join() },
    baseline: { type: 'string' },
    rounds: { type: 'string', default: '11' },
    'round-ms': { type: 'string', default: '400' },
    window: { type: 'string', default: '30' },
    entries: { type: 'string', default: '1000000' },
    write: { type: 'boolean', default: false },
  },
});

/** @param {'rounds' | 'round-ms' | 'window' | 'entries'} flag */
function count(flag) {
  const value = Number(flags[flag]);
  if (Number.isInteger(value) && value >= 1) return value;
  throw new Error(`--${flag} takes a whole number from 1`);
}

/**
 * @param {string[]} choices
 * @param {string} [names] All of them by default.
 */
function pick(choices, names = choices.join()) {
  return names.split(',').map((name) => {
    if (choices.includes(name.trim())) return name.trim();
    throw new Error(`"${name}" is not one of ${choices.join(', ')}`);
  });
}

const suites = pick(['speed', 'size', 'stall'], flags.suite ?? (flags.load && 'speed'));
const loads = pick(Object.keys(LOADS), flags.load);
const choices = Object.keys(CONTENDERS).filter((name) => name !== 'baseline');
const chosen = pick([...choices, 'peers'], flags.contenders);
const baseline = flags.baseline && path.resolve(flags.baseline);
const [rounds, roundMs] = [count('rounds'), count('round-ms')];
const [windowSize, entries] = [count('window'), count('entries')];
const conditions =
  `Measured on ${os.availableParallelism()} cores of ${os.cpus()[0].model.trim()}, ${os.type()}, Node ` +
  `${process.versions.node} and ${redisVersion()}: medians of ${rounds} rounds of ${roundMs} ms.`;

/** @param {Load} load */
function contendersFor(load) {
  const names = new Set(chosen.flatMap((name) => (name === 'peers' ? load.peers : name)));
  // It would change the others in a fleet's processes.
  if (load.processes) names.delete('io-thread');
  if (load.cluster || load.parts) names.delete('original');
  const withBaseline = baseline && (!load.parts || require(baseline).combineLimiters);
  return withBaseline ? ['baseline', ...names] : [...names];
}

/** @param {string} text */
const print = async (text) => console.log(await prettier.format(text, { parser: 'markdown' }));

/**
 * @template T
 * @param {(server: RedisServer) => Promise<T>} work
 */
async function withRedis(work) {
  const server = await startRedis();
  return work(server).finally(() => server.stop());
}

/** @param {Load} load */
async function measureSpeed(load) {
  const raceOn = (/** @type {RedisServer[]} */ servers) =>
    race(contendersFor(load), load, { servers, rounds, roundMs, baseline });
  const results = await (load.cluster
    ? startCluster().then(({ primaries, stop }) => raceOn(primaries).finally(stop))
    : withRedis((server) => raceOn([server])));
  await print(detail(load, results));
  const standings = standingsOf(load, results);
  for (const [name, { wrong }] of Object.entries(standings))
    if (wrong > 0 && !(name in PEERS)) throw new Error(`Wrong decisions from ${name}`);
  return { standings };
}

/** @param {string} suite */
async function measureLog(suite) {
  const text = await withRedis((server) =>
    suite === 'size'
      ? measureSizes(server, windowSize)
      : measureStalls(server, entries, Math.min(rounds, MOST_STALL_REPEATS)),
  );
  await print(text);
  return { text };
}

async function main() {
  if (flags.write && !PUBLISHED.every((name) => chosen.includes(name)))
    throw new Error(`--write needs the contenders ${PUBLISHED.join()}`);
  console.log(`${conditions}\n`);
  for (const name of suites.flatMap((suite) => (suite === 'speed' ? loads : suite))) {
    console.error(`${Math.round(process.uptime())} s: ${name}`);
    try {
      const measured = await (name in LOADS ? measureSpeed(LOADS[name]) : measureLog(name));
      if (flags.write) await publish(name, { conditions, ...measured });
    } catch (error) {
      // One failure should not cost the rest of a long run.
      console.error(`${name} failed:`, error);
      process.exitCode = 1;
    }
  }
  console.error(`${Math.round(process.uptime())} s: ${process.exitCode ? 'FAILED' : 'done'}`);
}

void main();
