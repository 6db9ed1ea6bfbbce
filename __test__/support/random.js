'use strict';

const { createHash } = require('node:crypto');

/** The same seed gives the same choices. */
function seeded(seed) {
  let draws = 0;
  const bytes = (outputLength) =>
    createHash('shake128', { outputLength }).update(`${seed}:${draws++}`).digest();
  const below = (bound) => bytes(6).readUIntBE(0, 6) % bound;
  return { below, bytes, oneOf: (choices) => choices[below(choices.length)] };
}

module.exports = { seeded };
