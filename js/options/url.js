'use strict';

// The options that say where and how the limiter's own connections go.

const { invalidOption } = require('../errors');
const { readCredentials } = require('./credentials');
const { nodeRoots, readTls } = require('./tls');

/** @param {unknown} redisUrl */
function readUrl(redisUrl) {
  const isUrl = ['string', 'number'].includes(typeof redisUrl) || 'href' in Object(redisUrl);
  // Docker's --env-file, among others, keeps the quotes around a value.
  const url = isUrl
    ? String(redisUrl)
        .replace(/^\s*(["'`])(.*)\1\s*$/s, '$2')
        .trim()
    : '';
  if (url === '') throw invalidOption('redisUrl must be a URL, such as "redis://localhost:6379"');
  return url;
}

/**
 * The limiter must keep the result for as long as it lives. The native side holds `credentials`
 * weakly, since that function may well refer to the limiter.
 *
 * @param {{ redisUrl?: unknown, tls?: unknown, credentials?: unknown }} options
 * @returns {import('../../native/binding').ConnectionConfig | undefined} Nothing for `memory://`,
 *   or without a `redisUrl`.
 */
function readConnection(options) {
  const given = { tls: readTls(options.tls), credentials: readCredentials(options.credentials) };
  if (!options.redisUrl) {
    const [name] = Object.entries(given).find(([, value]) => value) ?? [];
    if (name) throw invalidOption(`${name} goes with redisUrl: set it on redisClient itself`);
    return undefined;
  }
  const url = readUrl(options.redisUrl);
  return /^memory:(\/\/.*)?$/i.test(url) ? undefined : { url, ...given, trustedRoots: nodeRoots };
}

module.exports = { readConnection };
