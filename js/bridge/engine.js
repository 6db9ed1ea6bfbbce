'use strict';

// Starts the native engine.

const { invalidOption, messageOf, warn } = require('../errors');
const { warnOfUnknown } = require('../options/input');
const { NativeEngine } = require('./native');
const { Occasion } = require('./wire');

/** @import { Settings } from '../options/settings' */

// Both report a libuv version, and Bun aborts if it is used.
const hasLibuv = !process.versions.bun && !process.versions.deno;

/**
 * @param {Settings} settings
 * @param {WeakRef<{ pending: number, pump(occasion: number): void }>} owner
 */
function openEngine(settings, owner) {
  const engine = construct(settings, ...callbacksFor(owner));
  for (const name of engine.ignoredParameters) warnOfUnknown(name, 'redisUrl');
  if (engine.sharesLog) {
    warn(
      'SHARED_PREFIX',
      `Limiters with different policies use the prefix ${JSON.stringify(settings.prefix)} on one ` +
        "Redis, so each counts the other's requests. Give each limiter its own prefix, or use " +
        'one limiter with limits.',
    );
  }
  return engine;
}

/**
 * The engine holds these for good, so they are made where they can capture nothing else.
 *
 * @param {Parameters<typeof openEngine>[1]} owner
 * @returns {[wake: () => void, resource: object]}
 */
function callbacksFor(owner) {
  // Tools such as jest ask the resource whether it keeps the process alive.
  return [
    () => owner.deref()?.pump(Occasion.LOOP_TURNED),
    { hasRef: () => Boolean(owner.deref()?.pending) },
  ];
}

/**
 * @param {Settings} settings
 * @param {() => void} wake
 * @param {object} resource
 */
function construct(
  { policy, prefix, timeoutMs, fallback, denyCache, connection, client },
  wake,
  resource,
) {
  const { windows, blockMs } = policy;
  const config = {
    prefix,
    windows,
    blockMs,
    timeoutMs,
    fallback,
    denyCache,
    connection,
    client,
    hasLibuv,
  };
  try {
    return new NativeEngine(config, wake, resource);
  } catch (error) {
    throw invalidOption(messageOf(error));
  }
}

module.exports = { openEngine };
