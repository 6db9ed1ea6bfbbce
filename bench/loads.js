'use strict';

/**
 * @typedef {object} Load
 * @property {string} title
 * @property {number} inFlight Calls, or HTTP connections.
 * @property {number} keys
 * @property {number} limit In calls.
 * @property {number} windowSize
 * @property {'counted' | 'allowed' | 'denied'} expect With "counted", every `remaining` is known.
 * @property {number} warmUpMs
 * @property {string[]} peers Those that can come first.
 * @property {number} [cost] For ours, whose limit grows with it. The peers stay at 1.
 * @property {boolean} [burst] For ours, a window of 1 s too. The peers stay at one window.
 * @property {Record<string, { keys: number, limit: number }>} [parts] One decision over them all.
 * @property {number} [processes] A fleet, which is judged by Redis's CPU time and not by its rate.
 * @property {boolean} [http]
 * @property {boolean} [cluster]
 */

const NO_LIMIT = 1e9;
const COUNTERS = ['rlr-node-redis', 'rlr-ioredis', 'flexible'];

/** @type {Omit<Load, 'title'>} */
const SPREAD = {
  inFlight: 256,
  keys: 10_000,
  limit: 1000,
  windowSize: 60,
  expect: 'counted',
  warmUpMs: 150,
  peers: ['rlr-node-redis'],
};

/** @type {Partial<Load>} */
const EXPIRING = { windowSize: 1, expect: 'allowed', warmUpMs: 1200 };

/** @type {Record<string, Load>} */
const LOADS = {
  spread: { ...SPREAD, title: '256 in flight, 10,000 keys', peers: ['rlr-node-redis', 'original'] },
  expiring: { ...SPREAD, ...EXPIRING, title: '10,000 keys, 1 s window' },
  cost: { ...SPREAD, title: '10,000 keys at cost 7 (peers at cost 1)', cost: 7 },
  windows: { ...SPREAD, title: '10,000 keys, two windows (peers with one)', burst: true },
  long: { ...SPREAD, title: '200 keys, so long logs', keys: 200, limit: NO_LIMIT, warmUpMs: 600 },
  full: {
    ...SPREAD,
    ...EXPIRING,
    title: '200 keys, 1 s window, so logs that span it',
    keys: 200,
    limit: NO_LIMIT,
  },
  hot: { ...SPREAD, title: 'One key, all admitted', keys: 1, limit: NO_LIMIT },
  flood: {
    ...SPREAD,
    title: '10 keys, all denied',
    keys: 10,
    limit: 10,
    expect: 'denied',
    peers: ['flexible'],
  },
  combined: {
    ...SPREAD,
    title: 'A user, a tenant and a global key at once',
    parts: {
      user: { keys: SPREAD.keys, limit: SPREAD.limit },
      tenant: { keys: 100, limit: NO_LIMIT },
      global: { keys: 1, limit: NO_LIMIT },
    },
  },
  lone: { ...SPREAD, title: 'One call at a time', inFlight: 1, peers: COUNTERS },
  express: {
    ...SPREAD,
    title: 'Express, 64 connections',
    inFlight: 64,
    http: true,
    peers: COUNTERS,
  },
  cluster: { ...SPREAD, title: 'A cluster of three, 10,000 keys', cluster: true },
  fleet: {
    ...SPREAD,
    title: "16 processes making lone calls, by Redis's CPU",
    inFlight: 1,
    processes: 16,
    expect: 'allowed',
    peers: COUNTERS,
  },
};

module.exports = { LOADS };
