'use strict';

// What the workers and the checks agree on.

const { createHash } = require('node:crypto');

const TIMEOUT_MS = 300;
const CONTESTED = { prefix: 'contested', windowSize: 0.5, maxRequests: 40 };
const CONTESTED_KEYS = 10;
const AUDITED = { prefix: 'audited', windowSize: 3600, maxRequests: 10 };

/**
 * @param {string} seed
 * @returns {(below: number) => number}
 */
function seededRandom(seed) {
  let draws = 0;
  return (below) => createHash('sha1').update(`${seed} ${draws++}`).digest().readUInt32LE() % below;
}

module.exports = { AUDITED, CONTESTED, CONTESTED_KEYS, TIMEOUT_MS, seededRandom };
