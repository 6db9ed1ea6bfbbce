'use strict';

// What the workers and the checks agree on.

const { createHash } = require('node:crypto');

/** Many processes compete for these keys, and every admission is checked against its window. */
const CONTESTED = { windowSize: 0.5, maxRequests: 10 };
/** Above 100 admissions, compact storage merges them. */
const LONG = { windowSize: 2, maxRequests: 150 };
const BURST = { windowSize: 30, maxRequests: 10_000 };
/** An identifier that is used once shows exactly what its few calls were charged, and when. */
const AUDITED = { windowSize: 600, maxRequests: 10 };

/**
 * @param {string} seed
 * @returns {(below: number) => number}
 */
function seededRandom(seed) {
  let draws = 0;
  return (below) => createHash('sha1').update(`${seed} ${draws++}`).digest().readUInt32LE() % below;
}

/**
 * @param {any} product A build's package.
 * @returns {Record<string, boolean>}
 */
function featuresOf({ RateLimiter, combineLimiters, createRateLimiter }) {
  let compact = false;
  try {
    // A build that doesn't know the option lets any value by.
    void createRateLimiter({ redisUrl: 'memory://', storage: 'none' }).disconnect();
  } catch {
    compact = true;
  }
  const has = (/** @type {string} */ method) => method in RateLimiter.prototype;
  return {
    compact,
    combine: Boolean(combineLimiters),
    settle: has('settle'),
    acquire: has('acquire'),
    block: has('block'),
  };
}

module.exports = { AUDITED, BURST, CONTESTED, LONG, featuresOf, seededRandom };
