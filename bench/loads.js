'use strict';

/**
 * @typedef {object} Load
 * @property {string} title
 * @property {number} inFlight Calls, or HTTP connections.
 * @property {number} keys
 * @property {number} limit
 * @property {number} windowSize
 * @property {'counted' | 'allowed' | 'denied'} expect With "counted", every `remaining` is known.
 * @property {number} warmUpMs
 * @property {number} [target] The ratio to the fastest peer that we aim for.
 * @property {boolean} [http]
 */

/** @type {Omit<Load, 'title'>} */
const SPREAD = {
  inFlight: 256,
  keys: 10_000,
  limit: 1000,
  windowSize: 60,
  expect: 'counted',
  warmUpMs: 150,
};
const NO_LIMIT = 1e9;

/** @type {Record<string, Load>} */
const LOADS = {
  spread: { ...SPREAD, title: '256 in flight, 10,000 keys', target: 2.5 },
  expiring: {
    ...SPREAD,
    title: 'The same, 1 s window',
    windowSize: 1,
    expect: 'allowed',
    warmUpMs: 1500,
    target: 2,
  },
  hot: { ...SPREAD, title: 'One key, all admitted', keys: 1, limit: NO_LIMIT, target: 4 },
  flood: {
    ...SPREAD,
    title: '10 keys, all denied',
    keys: 10,
    limit: 10,
    expect: 'denied',
    target: 3,
  },
  lone: { ...SPREAD, title: 'One call at a time', inFlight: 1, target: 0.8 },
  express: { ...SPREAD, title: 'Express, 64 connections', inFlight: 64, http: true, target: 1 },
};

/** @type {Record<string, Load>} */
const SCALING = {
  base: { ...SPREAD, title: LOADS.spread.title },
  keys: { ...SPREAD, title: '100,000 keys', keys: 100_000 },
  flight: { ...SPREAD, title: '2,560 in flight', inFlight: 2560 },
  long: {
    ...SPREAD,
    title: '1,000 keys, so longer logs',
    keys: 1000,
    limit: NO_LIMIT,
    warmUpMs: 1000,
  },
};

module.exports = { LOADS, SCALING };
