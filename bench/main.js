'use strict';

// npm run bench -- [--suite peers,cluster,delay,scaling,storage] [--load spread,...] [--rounds 21]
//                  [--round-ms 400] [--write]

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');
const prettier = require('prettier');
const { redisVersion } = require('../__test__/support/servers/binary');
const { startProxy } = require('../__test__/support/servers/proxy');
const { startRedis } = require('../__test__/support/servers/server');
const { startCluster } = require('../__test__/support/servers/topologies');
const { drawChart } = require('./chart');
const { CONTENDERS, NO_LIMITER, isOurs, isPeer } = require('./contenders');
const { LOADS, SCALING } = require('./loads');
const { race } = require('./race');
const { detail, scaling, summary } = require('./report');
const { bytesPerKey, timeByLength } = require('./storage');

/** @import { RedisServer } from '../__test__/support/servers/server' */
/** @import { Arena, Race } from './race' */

const DOCS = path.join(__dirname, '..', 'docs');
const FIGURES = /(<!-- figures -->).*(<!-- \/figures -->)/s;
const EVERYONE = Object.keys(CONTENDERS);
/** Ours, and the peers that come first under some load. */
const FINALISTS = ['ours', 'rate-limiter-flexible', 'rate-limit-redis on node-redis'];

const { values: flags } = parseArgs({
  options: {
    suite: { type: 'string', default: 'peers,cluster,delay,scaling,storage' },
    load: { type: 'string', default: Object.keys(LOADS).join() },
    rounds: { type: 'string', default: '21' },
    'round-ms': { type: 'string', default: '400' },
    write: { type: 'boolean', default: false },
  },
});
const effort = { rounds: Number(flags.rounds), roundMs: Number(flags['round-ms']) };

/**
 * @template T
 * @param {Record<string, T>} choices
 * @param {string} names
 */
function pick(choices, names) {
  return names.split(',').map((name) => {
    if (Object.hasOwn(choices, name.trim())) return choices[name.trim()];
    throw new Error(`"${name}" is not one of ${Object.keys(choices).join(', ')}`);
  });
}

/**
 * @param {string[]} names
 * @param {Arena} arena
 */
async function raceAll(names, arena, loads = pick(LOADS, flags.load)) {
  /** @type {Race[]} */
  const races = [];
  for (const load of loads) {
    const finished = await race(load.http ? [...names, NO_LIMITER] : names, arena, load, effort);
    const faulty = finished.standings.find(({ name, wrong }) => isOurs(name) && wrong > 0);
    if (faulty) throw new Error(`Wrong decisions from ${faulty.name}:\n${detail(finished)}`);
    races.push(finished);
  }
  return races;
}

/** @type {Record<string, (server: RedisServer) => Promise<string[]>>} */
const SUITES = {
  async peers(server) {
    const races = await raceAll(EVERYONE, { url: server.url, servers: [server] });
    if (flags.write) fs.writeFileSync(path.join(DOCS, 'performance.svg'), drawChart(races));
    return ['### Against the peers', summary(races, true), ...races.map(detail)];
  },
  async cluster() {
    const { primaries, stop } = await startCluster();
    const races = await raceAll(FINALISTS, { url: primaries[0].url, servers: primaries }).finally(
      stop,
    );
    return ['### On a cluster of three primaries', summary(races, false)];
  },
  async delay(server) {
    const proxy = Object.assign(await startProxy(server), { delayMs: 1 });
    const races = await raceAll(FINALISTS, { url: proxy.url, servers: [server] }).finally(() =>
      proxy.stop(),
    );
    return ['### Over a link with 1 ms of delay', summary(races, false)];
  },
  async scaling(server) {
    const races = await raceAll(
      FINALISTS,
      { url: server.url, servers: [server] },
      Object.values(SCALING),
    );
    return ['### As the load grows', scaling(races)];
  },
  async storage(server) {
    const sizes = await bytesPerKey(server, ['ours', ...EVERYONE.filter(isPeer)]);
    return ['### Size and length of a log', sizes, await timeByLength(server)];
  },
};

/** @param {string} figures */
async function writePage(figures) {
  const filepath = path.join(DOCS, 'performance.md');
  const page = fs.readFileSync(filepath, 'utf8').replace(FIGURES, `$1\n\n${figures}\n\n$2`);
  fs.writeFileSync(filepath, await prettier.format(page, { filepath }));
}

async function main() {
  if (!(effort.rounds >= 1 && effort.roundMs >= 1))
    throw new Error('--rounds and --round-ms take a number from 1');
  const suites = pick(SUITES, flags.suite);
  const sections = [
    `Measured on ${os.availableParallelism()} cores of ${os.cpus()[0].model.trim()}, ${os.type()}, Node ` +
      `${process.versions.node} and ${redisVersion()}: medians of ${effort.rounds} rounds of ${effort.roundMs} ms.`,
  ];
  console.log(sections[0]);
  const server = await startRedis();
  try {
    for (const suite of suites) {
      console.error(`Running the ${suite.name} suite`);
      const section = await prettier.format((await suite(server)).join('\n\n'), {
        parser: 'markdown',
      });
      console.log(`\n${section}`);
      sections.push(section);
    }
  } finally {
    await server.stop();
  }
  if (flags.write) await writePage(sections.join('\n\n'));
}

void main();
