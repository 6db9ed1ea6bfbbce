'use strict';

const { Batcher } = require('../bridge/batcher');
const { Call } = require('../bridge/call');
const { codedError, invalidArgument, invalidOption } = require('../errors');
const { readIdentifier } = require('../options/identifier');
const native = require('../bridge/native');
const { readOptions } = require('../options/settings');
const { ONE_UNIT, readUnits } = require('../options/policy');
const { closeClient } = require('../bridge/relay');
const { Reporter } = require('./reporter');
const { Verb, WHOLE_KEY } = require('../bridge/wire');

/** @import * as api from '../../index' */

/** In place of a client, says that the options name the store. */
const STORE_IN_OPTIONS = Symbol('store in options');

/** @implements {api.RateLimiter} */
class RateLimiter {
  #settings;
  #reporter;
  #batcher;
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
    this.#settings = readOptions(
      client === STORE_IN_OPTIONS ? options : { ...options, redisClient: client },
    );
    this.#reporter = new Reporter(this, this.#settings);
    this.#batcher = new Batcher(this.#settings, this.#reporter);
  }

  get windowSize() {
    return this.#settings.policy.windows[0].seconds;
  }

  get maxRequests() {
    return this.#settings.policy.windows[0].limit;
  }

  get prefix() {
    return this.#settings.prefix;
  }

  get redis() {
    return this.#settings.redis;
  }

  get ownsRedisClient() {
    return this.#settings.ownsClient || !this.#settings.client;
  }

  /** @param {api.Identifier} identifier */
  buildKey(identifier) {
    return native.buildKey(this.#settings.prefix, readIdentifier(identifier));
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
    try {
      const { cost, limits } = list ? ONE_UNIT : this.#settings.policy.readDemand(options);
      const call = this.#callFor(identifier, cost);
      return this.#reporter.observe(this.#submit(Verb.TAKE, call, limits), call.identifier, cost);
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
    const { cost, limits } = this.#settings.policy.readDemand(options);
    return this.#submit(Verb.PEEK, this.#callFor(identifier, cost), limits);
  }

  /**
   * @param {api.RateLimitResult} result
   * @param {number | string} [amount]
   * @returns {Promise<number>}
   */
  async refund(result, amount) {
    const asked = amount === undefined ? Infinity : readUnits(amount, 'amount', 0);
    this.#requireOpen();
    if (result?.allowed === false) return 0;
    const admission = Call.behind(result);
    if (admission?.policy !== this.#settings.policy) {
      throw invalidArgument('result must be the object that this limiter returned, not a copy');
    }
    const units = Math.min(asked, admission.cost);
    if (admission.ticket < 0 || units === 0) return 0;

    const call = new Call(admission.policy, admission.identifier, admission.release(units));
    call.ticket = admission.ticket;
    let made = false;
    try {
      made = (await this.#submit(Verb.REFUND, call)) === 1;
      return made ? units : 0;
    } finally {
      // The store is told what to keep, so trying again after a failure can't give back twice.
      if (!made) admission.release(-units);
    }
  }

  /** @param {api.Identifier} identifier */
  async reset(identifier) {
    await this.#submit(Verb.RESET, this.#callFor(identifier, 0));
  }

  /** @returns {api.RateLimiterStats} */
  stats() {
    const live = this.#batcher.engine.stats();
    return /** @type {api.RateLimiterStats} */ ({
      ...(live ?? this.#finalStats),
      pending: this.#batcher.pending,
    });
  }

  disconnect() {
    return (this.#closing ??= this.#close());
  }

  async #close() {
    await this.#batcher.drain();
    this.#finalStats = { ...this.stats(), state: 'closed' };
    this.#batcher.engine.close();
    const { client, ownsClient, timeoutMs } = this.#settings;
    if (client && ownsClient) await closeClient(client, timeoutMs);
  }

  #requireOpen() {
    if (this.#closing) throw codedError('ERR_RATE_LIMIT_CLOSED', 'The limiter is disconnected');
  }

  /**
   * @param {api.Identifier} identifier
   * @param {number} cost
   */
  #callFor(identifier, cost) {
    const text = readIdentifier(
      this.buildKey === buildKey ? identifier : this.buildKey(identifier),
    );
    return new Call(this.#settings.policy, text, cost);
  }

  /**
   * @param {number} verb
   * @param {Call} call
   * @param {number[]} [limits]
   */
  #submit(verb, call, limits) {
    this.#requireOpen();
    return this.#batcher.submit(this.buildKey === buildKey ? verb : verb | WHOLE_KEY, call, limits);
  }
}

// The engine builds keys itself, unless a subclass has its own way.
const { buildKey } = RateLimiter.prototype;

/** @param {api.RateLimiterOptions} options */
function createRateLimiter(options) {
  return new RateLimiter(STORE_IN_OPTIONS, options);
}

module.exports = { RateLimiter, createRateLimiter };
