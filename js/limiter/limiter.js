'use strict';

const { Call } = require('../bridge/call');
const native = require('../bridge/native');
const { invalidArgument, invalidOption } = require('../errors');
const { readIdentifier } = require('../options/identifier');
const { ONE_UNIT, WAITING_OPTIONS, readDuration, readUnits } = require('../options/policy');
const { readOptions } = require('../options/settings');
const { Internals } = require('./internals');
const { readReceipt } = require('./receipt');
const { admissionBehind, retryAfterMs } = require('./results');

/** @import * as api from '../../index' */

const { TAKE, PEEK, RESERVE, WAIT, BLOCK, UNBLOCK, RESET, PROBE } = native;

/** In place of a client, says that the options name the store. */
const STORE_IN_OPTIONS = Symbol('store in options');

/** @type {WeakMap<object, Internals>} */
const internalsByLimiter = new WeakMap();

/** @implements {api.RateLimiter} */
class RateLimiter {
  /** @type {Internals} */
  #internals;
  /** @type {Promise<void> | undefined} */
  #closing;
  /** @type {api.RateLimiterStats | undefined} */
  #finalStats;

  /**
   * @param {unknown} client
   * @param {object} [options]
   */
  constructor(client, options) {
    if (!client) throw invalidOption('A valid redis client is required');
    const settings = readOptions(
      client === STORE_IN_OPTIONS ? options : { ...options, redisClient: client },
    );
    this.#internals = new Internals(this, settings, buildKey);
    internalsByLimiter.set(this, this.#internals);
  }

  get windowSize() {
    return this.#internals.policy.windows[0].seconds;
  }

  get maxRequests() {
    return this.#internals.policy.windows[0].limit;
  }

  get prefix() {
    return this.#internals.settings.prefix;
  }

  get redis() {
    return this.#internals.settings.redis;
  }

  get ownsRedisClient() {
    return this.#internals.settings.ownsClient || !this.#internals.settings.client;
  }

  /** @param {api.Identifier} identifier */
  buildKey(identifier) {
    return native.buildKey(this.#internals.settings.prefix, readIdentifier(identifier));
  }

  /**
   * Not async, which would cost a second promise.
   *
   * @param {api.Identifier} identifier
   * @param {api.CallOptions} [options]
   * @param {unknown} [list] Set when this is the callback of map or forEach: `options` is an index.
   * @returns {Promise<api.RateLimitResult>}
   */
  limit(identifier, options, list) {
    const internals = this.#internals;
    try {
      const call = internals.callFor(
        TAKE,
        identifier,
        list ? ONE_UNIT : internals.policy.readDemand(options),
      );
      return internals.reporter.observe(internals.batcher.submit(call), call);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.CallOptions} [options]
   * @returns {Promise<api.RateLimitResult>}
   */
  async peek(identifier, options) {
    const internals = this.#internals;
    return internals.submit(
      internals.callFor(PEEK, identifier, internals.policy.readDemand(options)),
    );
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.CallOptions} [options]
   * @returns {Promise<any>}
   */
  async reserve(identifier, options) {
    const internals = this.#internals;
    const call = internals.callFor(RESERVE, identifier, internals.policy.readDemand(options));
    const result = await internals.reporter.observe(internals.submit(call), call);
    return result.allowed ? Object.assign(result, { receipt: internals.receiptFor(call) }) : result;
  }

  /**
   * @param {string} receipt
   * @param {api.Numeric} cost
   */
  async settle(receipt, cost) {
    const internals = this.#internals;
    const admission = readReceipt(internals.settings.prefix, receipt);
    const units = readUnits(cost, 'cost', 0);
    internals.requireOpen();
    await internals.settle(admission, units);
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.WaitOptions} [options]
   * @returns {Promise<api.RateLimitResult>}
   */
  async acquire(identifier, options) {
    const internals = this.#internals;
    const call = internals.callFor(
      WAIT,
      identifier,
      internals.policy.readDemand(options, WAITING_OPTIONS),
    );
    return internals.reporter.observe(internals.waiting.acquire([call], options), call);
  }

  /**
   * @param {api.RateLimitResult} result
   * @param {api.Numeric} [amount]
   * @returns {Promise<number>}
   */
  async refund(result, amount) {
    const asked = amount === undefined ? Infinity : readUnits(amount, 'amount', 0);
    this.#internals.requireOpen();
    if (result?.allowed === false) return 0;
    return this.#internals.refund(admissionBehind(result, this.#internals.policy), asked);
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.Numeric} seconds
   */
  async block(identifier, seconds) {
    const cost = readDuration(seconds, 'seconds', invalidArgument).lengthMs;
    await this.#internals.submit(
      this.#internals.callFor(BLOCK, identifier, { cost, limits: undefined }),
    );
  }

  /** @param {api.Identifier} identifier */
  async unblock(identifier) {
    await this.#internals.release(this.#internals.callFor(UNBLOCK, identifier, ONE_UNIT));
  }

  /** @param {api.Identifier} identifier */
  async reset(identifier) {
    await this.#internals.release(this.#internals.callFor(RESET, identifier, ONE_UNIT));
  }

  /** @param {api.RateLimitResult} result */
  retryAfterMs(result) {
    return retryAfterMs(result, this.#internals.batcher.stamp, this.#internals.clock);
  }

  async ready() {
    this.#internals.requireOpen();
    await this.#internals.submit(new Call(PROBE, this.#internals.policy, '', 0));
  }

  /** @returns {api.RateLimiterStats} */
  stats() {
    const { batcher, reporter, waiting } = this.#internals;
    const live = batcher.engine.stats();
    if (!live) return { .../** @type {api.RateLimiterStats} */ (this.#finalStats) };
    return {
      ...live,
      state: reporter.isDown ? 'down' : live.state,
      denied: live.denied + waiting.denied,
      degraded: live.degraded + waiting.degraded,
      pending: batcher.pending + waiting.idle,
    };
  }

  disconnect() {
    return (this.#closing ??= this.#close());
  }

  async #close() {
    await this.#internals.drain();
    this.#finalStats = { ...this.stats(), state: 'closed' };
    await this.#internals.close();
  }
}

// The engine builds keys itself, unless a subclass has its own way.
const { buildKey } = RateLimiter.prototype;

/** @param {api.RateLimiterOptions} options */
function createRateLimiter(options) {
  return new RateLimiter(STORE_IN_OPTIONS, options);
}

/** @param {unknown} limiter */
const internalsOf = (limiter) => internalsByLimiter.get(Object(limiter));

module.exports = { RateLimiter, createRateLimiter, internalsOf };
