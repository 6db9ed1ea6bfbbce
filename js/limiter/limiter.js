'use strict';

const { Call } = require('../bridge/call');
const native = require('../bridge/native');
const { invalidArgument, invalidOption } = require('../errors');
const { readIdentifier } = require('../options/identifier');
const { ONE_UNIT, WAITING_OPTIONS, readDuration, readUnits } = require('../options/policy');
const { readOptions } = require('../options/settings');
const { Part, admissionBehind, retryAfterMs } = require('./part');
const { readReceipt } = require('./receipt');

/** @import * as api from '../../index' */

const { TAKE, PEEK, RESERVE, WAIT, BLOCK, UNBLOCK, RESET, PROBE } = native;

/** In place of a client, says that the options name the store. */
const STORE_IN_OPTIONS = Symbol('store in options');

/** @type {WeakMap<object, Part>} */
const parts = new WeakMap();

/** @implements {api.RateLimiter} */
class RateLimiter {
  /** @type {Part} */
  #part;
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
    parts.set(this, (this.#part = new Part(this, settings, buildKey)));
  }

  get windowSize() {
    return this.#part.policy.windows[0].seconds;
  }

  get maxRequests() {
    return this.#part.policy.windows[0].limit;
  }

  get prefix() {
    return this.#part.settings.prefix;
  }

  get redis() {
    return this.#part.settings.redis;
  }

  get ownsRedisClient() {
    return this.#part.settings.ownsClient || !this.#part.settings.client;
  }

  /** @param {api.Identifier} identifier */
  buildKey(identifier) {
    return native.buildKey(this.#part.settings.prefix, readIdentifier(identifier));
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
    const part = this.#part;
    try {
      const call = part.callFor(
        TAKE,
        identifier,
        list ? ONE_UNIT : part.policy.readDemand(options),
      );
      return part.reporter.observe(part.batcher.submit(call), call);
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
    const part = this.#part;
    return part.submit(part.callFor(PEEK, identifier, part.policy.readDemand(options)));
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.CallOptions} [options]
   * @returns {Promise<any>}
   */
  async reserve(identifier, options) {
    const part = this.#part;
    const call = part.callFor(RESERVE, identifier, part.policy.readDemand(options));
    const result = await part.reporter.observe(part.submit(call), call);
    return result.allowed ? Object.assign(result, { receipt: part.receiptFor(call) }) : result;
  }

  /**
   * @param {string} receipt
   * @param {api.Numeric} cost
   */
  async settle(receipt, cost) {
    const part = this.#part;
    const [admission, units] = [
      readReceipt(part.settings.prefix, receipt),
      readUnits(cost, 'cost', 0),
    ];
    part.requireOpen();
    await part.settle(admission, units);
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.WaitOptions} [options]
   * @returns {Promise<api.RateLimitResult>}
   */
  async acquire(identifier, options) {
    const part = this.#part;
    const call = part.callFor(WAIT, identifier, part.policy.readDemand(options, WAITING_OPTIONS));
    return part.reporter.observe(part.waiting.acquire([call], options), call);
  }

  /**
   * @param {api.RateLimitResult} result
   * @param {api.Numeric} [amount]
   * @returns {Promise<number>}
   */
  async refund(result, amount) {
    const asked = amount === undefined ? Infinity : readUnits(amount, 'amount', 0);
    this.#part.requireOpen();
    if (result?.allowed === false) return 0;
    return this.#part.refund(admissionBehind(result, this.#part.policy), asked);
  }

  /**
   * @param {api.Identifier} identifier
   * @param {api.Numeric} seconds
   */
  async block(identifier, seconds) {
    const cost = readDuration(seconds, 'seconds', invalidArgument).lengthMs;
    await this.#part.submit(this.#part.callFor(BLOCK, identifier, { cost, limits: undefined }));
  }

  /** @param {api.Identifier} identifier */
  async unblock(identifier) {
    await this.#part.release(this.#part.callFor(UNBLOCK, identifier, ONE_UNIT));
  }

  /** @param {api.Identifier} identifier */
  async reset(identifier) {
    await this.#part.release(this.#part.callFor(RESET, identifier, ONE_UNIT));
  }

  /** @param {api.RateLimitResult} result */
  retryAfterMs(result) {
    return retryAfterMs(result, this.#part.batcher.stamp, this.#part.clock);
  }

  async ready() {
    this.#part.requireOpen();
    await this.#part.submit(new Call(PROBE, this.#part.policy, '', 0));
  }

  /** @returns {api.RateLimiterStats} */
  stats() {
    const { batcher, reporter, waiting } = this.#part;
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
    await this.#part.drain();
    this.#finalStats = { ...this.stats(), state: 'closed' };
    await this.#part.close();
  }
}

// The engine builds keys itself, unless a subclass has its own way.
const { buildKey } = RateLimiter.prototype;

/** @param {api.RateLimiterOptions} options */
function createRateLimiter(options) {
  return new RateLimiter(STORE_IN_OPTIONS, options);
}

/** @param {unknown} limiter */
const partOf = (limiter) => parts.get(Object(limiter));

module.exports = { RateLimiter, createRateLimiter, partOf };
