'use strict';

// Turns a race's rounds into standings, and those into text for the console.

const { PEERS } = require('./contenders');
const { figure, median, medianRange, sum, table } = require('./numbers');

/** @import { Load } from './loads' */
/** @import { Round } from './race' */

/**
 * How many times better `ours` did than `theirs`, in each round.
 *
 * @param {Load} load
 * @param {Round[]} ours
 * @param {Round[]} theirs
 */
const ratios = (load, ours, theirs) =>
  ours.map((round, index) =>
    load.processes ? theirs[index].redisUs / round.redisUs : round.rate / theirs[index].rate,
  );

/**
 * @param {Load} load
 * @param {Record<string, Round[]>} rounds
 */
function standingsOf(load, rounds) {
  const peers = Object.keys(rounds).filter((name) => name in PEERS);
  const entries = Object.entries(rounds).map(([name, own]) => {
    const middle = (/** @type {keyof Round} */ field) => median(own.map((round) => round[field]));
    const standing = {
      rate: middle('rate'),
      redisUs: middle('redisUs'),
      nodeUs: middle('nodeUs'),
      p50: middle('p50'),
      p99: middle('p99'),
      wrong: sum(own.map((round) => round.wrong)),
      over: Object.fromEntries(
        peers.map((peer) => [peer, median(ratios(load, own, rounds[peer]))]),
      ),
    };
    return /** @type {const} */ ([name, standing]);
  });
  return Object.fromEntries(entries);
}

/** @typedef {ReturnType<typeof standingsOf>} Standings */

/**
 * The ratio to whichever peer makes it lowest.
 *
 * @param {Standings[string]} standing
 */
function ratioToBest({ over }) {
  const all = Object.values(over);
  return all.length > 0 ? Math.min(...all).toFixed(2) : '';
}

/**
 * @param {Load} load
 * @param {Record<string, Round[]>} rounds
 */
function detail(load, rounds) {
  const rows = Object.entries(standingsOf(load, rounds)).map(([name, standing]) => {
    const { rate, p50, p99, nodeUs, redisUs, wrong } = standing;
    return [
      name,
      ratioToBest(standing),
      figure(rate),
      medianRange(rounds[name].map((round) => round.rate))
        .map(figure)
        .join(' to '),
      ...[p50, p99, nodeUs, redisUs].map((value) => value.toFixed(2)),
      figure(wrong),
    ];
  });
  const head = ['To best peer', 'A second', 'Noise', 'p50 ms', 'p99 ms', 'Node µs', 'Redis µs'];
  const pairs = ['baseline', 'io-thread']
    .filter((other) => rounds[other] && rounds['sorted-set'])
    .map((other) => {
      const all = ratios(load, rounds['sorted-set'], rounds[other]);
      const [low, high] = medianRange(all);
      const verdict = high < 1 ? 'slower' : low > 1 ? 'faster' : 'within the noise';
      const judged = `${low.toFixed(2)} to ${high.toFixed(2)} at 95% confidence: ${verdict}`;
      const noise = all.length < 6 ? 'too few rounds to judge' : judged;
      return `sorted-set over ${other}: ${median(all).toFixed(2)} (${noise})`;
    });
  return [table([load.title, ...head, 'Wrong'], rows), ...pairs].join('\n\n');
}

module.exports = { detail, ratioToBest, standingsOf };
