'use strict';

const { invalidIdentifier } = require('../errors');

const MOST_BYTES = 64 * 1024;
const MOST_BYTES_PER_UNIT = 3;

/**
 * No message repeats the identifier, which may be a token.
 *
 * @param {unknown} identifier
 * @returns {string}
 */
function readIdentifier(identifier) {
  if (typeof identifier === 'string' && identifier !== '') {
    const { length } = identifier;
    if (length * MOST_BYTES_PER_UNIT <= MOST_BYTES) return identifier;
    if (length <= MOST_BYTES && Buffer.byteLength(identifier) <= MOST_BYTES) return identifier;
    throw invalidIdentifier('identifier must be at most 64 KiB');
  }
  if (Number.isFinite(identifier) || typeof identifier === 'bigint') {
    return readIdentifier(String(identifier));
  }
  if (!identifier) throw invalidIdentifier('identifier is required');
  const advice = typeof Object(identifier).then === 'function' ? ', not a promise: await it' : '';
  throw invalidIdentifier(`identifier must be a string, a finite number or a bigint${advice}`);
}

module.exports = { readIdentifier };
