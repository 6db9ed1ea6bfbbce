'use strict';

// Races as Markdown tables.

const { NO_LIMITER } = require('./contenders');
const { figure, table } = require('./numbers');

/** @import { Race } from './race' */

const MIB = 2 ** 20;

/** @param {Race} race */
const ratioOf = ({ ours, fastestPeer }) => ours.rate / fastestPeer.rate;

/**
 * @param {Race[]} races
 * @param {boolean} withTargets
 */
function summary(races, withTargets) {
  const rows = races.map((race) => {
    const { load, ours, fastestPeer } = race;
    const target = `${load.target}${ratioOf(race) < Number(load.target) ? ', missed' : ''}`;
    const row = [
      load.title,
      figure(ours.rate),
      figure(fastestPeer.rate),
      fastestPeer.name,
      ratioOf(race).toFixed(2),
    ];
    return withTargets ? [...row, target] : row;
  });
  const head = ['Decisions a second', 'Ours', 'Fastest peer', 'Which', 'Ratio'];
  return table(withTargets ? [...head, 'Target'] : head, rows);
}

/** @param {Race} race */
function detail({ load, standings, ours }) {
  const rows = standings.map(
    ({ name, rate, slowest, fastest, p50, p99, nodeUs, redisUs, wrong }) => [
      name,
      figure(rate),
      `${figure(slowest)} to ${figure(fastest)}`,
      ...[p50, p99, nodeUs, redisUs].map((value) => value.toFixed(2)),
      `${figure(100 * wrong)}%`,
    ],
  );
  const head = [
    load.title,
    'A second',
    'Spread',
    'p50 ms',
    'p99 ms',
    'Node µs',
    'Redis µs',
    'Wrong',
  ];
  const bare = standings.find(({ name }) => name === NO_LIMITER);
  const share = bare
    ? `\n\nOurs keeps ${Math.round((100 * ours.rate) / bare.rate)}% of the rate with no limiter.`
    : '';
  return table(head, rows) + share;
}

/** @param {Race[]} races */
function scaling(races) {
  const rows = races.map((race) => {
    const { rate, nodeUs, redisUs, rss, redisBytes } = race.ours;
    return [
      race.load.title,
      figure(rate),
      ...[ratioOf(race), nodeUs, redisUs, rss / MIB, redisBytes / MIB].map(figure),
    ];
  });
  return table(
    ['Ours', 'A second', 'Ratio to peer', 'Node µs', 'Redis µs', 'Node MiB', 'Redis MiB'],
    rows,
  );
}

module.exports = { detail, ratioOf, scaling, summary };
