'use strict';

// A limiter's options, checked once.

const { adaptClient } = require('../bridge/clients');
const { invalidOption } = require('../errors');
const { flag, optionalFunction, optionsIn, wholeNumber } = require('./input');
const { Policy } = require('./policy');
const { readConnection } = require('./url');

const KNOWN = [
  'redisUrl',
  'redisClient',
  'ownsRedisClient',
  'windowSize',
  'maxRequests',
  'prefix',
  'limits',
  'blockDuration',
  'timeoutMs',
  'fallback',
  'onError',
  'denyCache',
  'tls',
  'credentials',
  'storage',
  'name',
];
const FALLBACKS = /** @type {const} */ (['error', 'allow', 'deny', 'memory']);
const STORAGES = /** @type {const} */ (['sorted-set', 'compact']);
const LONGEST_PREFIX = 512;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** @param {unknown} prefix */
function readPrefix(prefix = 'rate_limit:') {
  const text = Number.isFinite(prefix) ? String(prefix) : prefix;
  if (typeof text === 'string' && text.length <= LONGEST_PREFIX && text.isWellFormed()) return text;
  throw invalidOption(`prefix must be text of at most ${LONGEST_PREFIX} characters`);
}

/**
 * @template {string} Word
 * @param {unknown} value
 * @param {string} name
 * @param {readonly Word[]} words The first is the default.
 */
function readWord(value, name, words) {
  if (value === undefined) return words[0];
  const word = typeof value === 'string' && value.trim().toLowerCase().replace(/[ _]/, '-');
  const known = words.find((each) => each === word);
  if (known) return known;
  const quoted = words.map((each) => `"${each}"`);
  throw invalidOption(`${name} must be ${quoted.slice(0, -1).join(', ')} or ${quoted.at(-1)}`);
}

/** @param {unknown} given */
function readOptions(given) {
  const options = optionsIn(given ?? {}, "the limiter's options", KNOWN);
  const { redisUrl, redisClient } = options;
  if (!redisUrl && !redisClient) throw invalidOption('Either redisUrl or redisClient is required');
  if (redisUrl && redisClient)
    throw invalidOption('Provide either redisUrl or redisClient, not both');
  const { timeoutMs = 1000 } = options;
  return {
    connection: readConnection(options),
    client: redisClient ? adaptClient(redisClient) : undefined,
    redis: redisClient || undefined,
    ownsClient: flag(options.ownsRedisClient, 'ownsRedisClient', false),
    policy: new Policy(options),
    prefix: readPrefix(options.prefix),
    timeoutMs: wholeNumber(timeoutMs, 'timeoutMs', 1, LONGEST_TIMEOUT_MS),
    fallback: readWord(options.fallback, 'fallback', FALLBACKS),
    storage: readWord(options.storage, 'storage', STORAGES),
    onError: optionalFunction(options.onError, 'onError'),
    denyCache: flag(options.denyCache, 'denyCache', true),
  };
}

/** @typedef {ReturnType<typeof readOptions>} Settings */

module.exports = { readOptions };
