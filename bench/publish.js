'use strict';

// Writes figures into the docs. They are kept in figures.json, so that one can be measured anew
// without the others.

const fs = require('node:fs');
const path = require('node:path');
const prettier = require('prettier');
const { drawChart } = require('./chart');
const { PEERS, STORAGES } = require('./contenders');
const { LOADS } = require('./loads');
const { figure, table } = require('./numbers');
const { ratioToBest } = require('./report');

/** @typedef {{ conditions: string, text?: string, standings?: import('./report').Standings }} Entry */

const README_LOADS = ['spread', 'expiring', 'cost', 'hot', 'flood', 'combined', 'lone', 'express'];
const STORAGE_NAMES = Object.keys(STORAGES);

/** @param {string} file */
const inRoot = (file) => path.join(__dirname, '..', file);

/**
 * @param {string} filepath
 * @param {string} text
 */
async function writeFormatted(filepath, text) {
  const config = await prettier.resolveConfig(filepath);
  fs.writeFileSync(filepath, await prettier.format(text, { ...config, filepath }));
}

/**
 * @param {string} file
 * @param {Record<string, string | undefined>} sections By the name of their markers.
 */
async function fillIn(file, sections) {
  let page = fs.readFileSync(inRoot(file), 'utf8');
  for (const [name, text] of Object.entries(sections)) {
    const marked = new RegExp(`(<!-- ${name} -->).*(<!-- /${name} -->)`, 's');
    if (!marked.test(page)) throw new Error(`${file} has no markers for "${name}"`);
    if (text) page = page.replace(marked, (_, open, close) => `${open}\n\n${text}\n\n${close}`);
  }
  await writeFormatted(inRoot(file), page);
}

/** @param {Record<string, Entry>} entries */
async function writePages(entries) {
  const races = Object.entries(LOADS).flatMap(([name, load]) => {
    const { standings, conditions } = entries[name] ?? {};
    if (!standings) return [];
    const ratios = STORAGE_NAMES.map((storage) => ratioToBest(standings[storage]));
    return [{ name, load, standings, conditions, ratios }];
  });
  await fillIn('docs/performance.md', { size: entries.size?.text, stall: entries.stall?.text });
  if (races.length === 0) return;

  const rows = races.map(({ load, standings, ratios }) => {
    const ours = STORAGE_NAMES.map((storage) => standings[storage].redisUs);
    const peers = Object.keys(standings).filter((name) => name in PEERS);
    const times = [...ours, Math.min(...peers.map((peer) => standings[peer].redisUs))];
    return [load.title, ...ratios, ...times.map((us) => us.toFixed(2))];
  });
  const titles = Object.values(STORAGES);
  const head = ['Load', ...titles, ...[...titles, 'Best peer'].map((title) => `${title}, µs`)];
  const conditions = [...new Set(races.map((race) => race.conditions))].join(' ');
  await fillIn('docs/performance.md', { speed: `${table(head, rows)}\n\n${conditions}` });
  fs.writeFileSync(inRoot('docs/performance.svg'), drawChart(races));

  const headlines = races.filter(({ name }) => README_LOADS.includes(name));
  const speed = [
    table(
      ['Load', ...titles],
      headlines.map(({ load, ratios }) => [load.title, ...ratios]),
    ),
  ];
  const spread = entries.spread?.standings;
  if (spread) {
    const [sorted, compact] = STORAGE_NAMES.map((storage) => figure(spread[storage].over.original));
    speed.push(
      `Under the first load, the sorted set is ${sorted} times as fast as the original, and compact storage ${compact} times.`,
    );
  }
  await fillIn('README.md', { speed: speed.join('\n\n') });
}

/**
 * @param {string} name A load or a suite.
 * @param {Entry} entry
 */
async function publish(name, entry) {
  const file = inRoot('bench/figures.json');
  const entries = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, 'utf8')) : {};
  const shown = Object.entries(entry.standings ?? {}).filter(
    ([who]) => who in STORAGES || who in PEERS,
  );
  entries[name] = { ...entry, standings: entry.standings && Object.fromEntries(shown) };
  await writeFormatted(file, JSON.stringify(entries));
  await writePages(entries);
}

module.exports = { publish };
