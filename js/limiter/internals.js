'use strict';

// What a RateLimiter hides from users, and shares with the combinations that it is a part of.

const { Batcher } = require('../bridge/batcher');
const { Call } = require('../bridge/call');
const { getHost } = require('../bridge/host');
const native = require('../bridge/native');
const { Relay, closeClient } = require('../bridge/relay');
const { closedError, invalidOption, messageOf } = require('../errors');
const { readIdentifier } = require('../options/identifier');
const { MONOTONIC, TIME_OF_DAY } = require('./clocks');
const { writeReceipt } = require('./receipt');
const { Reporter } = require('./reporter');
const { Waiting } = require('./waiting');

/** @import * as api from '../../index' */
/** @import { Stamp } from '../bridge/call' */
/** @import { Demand } from '../options/policy' */
/** @import { Settings } from '../options/settings' */
/** @import { Receipt } from './receipt' */

/** @typedef {{ waiting: Waiting, close(): Promise<void> }} Combination */
/** @typedef {(call: Call) => Promise<any>} Route The engine that a change goes through. */

class Internals {
  isClosed = false;
  /** @type {Set<WeakRef<Combination>>} */
  #combinations = new Set();
  #limiter;
  #ownBuildKey;

  /**
   * @param {api.RateLimiter} limiter
   * @param {Settings} settings
   * @param {Function} ownBuildKey What the limiter has, unless a subclass builds keys its own way.
   */
  constructor(limiter, settings, ownBuildKey) {
    const { policy, redis, client, connection } = settings;
    this.#limiter = limiter;
    this.#ownBuildKey = ownBuildKey;
    this.settings = settings;
    this.policy = policy;
    this.clock = client || connection ? MONOTONIC : TIME_OF_DAY;
    this.relay = client && Relay.for(redis, client);
    this.reporter = new Reporter(limiter, settings);
    const { errorFor, onFailure, onNotice } = this.reporter;
    const owner = { sources: [this], relay: this.relay, clock: this.clock };
    this.batcher = new Batcher({ ...owner, errorFor, onFailure, onNotice }, (id) => this.#open(id));
    this.waiting = new Waiting({
      parts: [this],
      clock: this.clock,
      decide: (_action, [call]) => this.submit(call),
      giveBack: (result) => this.giveBack(/** @type {Call} */ (Call.behind(result)), Infinity),
    });
    this.reporter.warnOfSetUp(this.batcher.engine.doubts());
    // A probe would start a client that its owner has not.
    if (!client || client.isStarted()) this.batcher.engine.check();
  }

  get givesWholeKeys() {
    return this.#limiter.buildKey !== this.#ownBuildKey;
  }

  requireOpen() {
    if (this.isClosed) throw closedError();
  }

  /**
   * @param {number} action
   * @param {unknown} identifier
   * @param {Demand} demand
   */
  callFor(action, identifier, { cost, limits }) {
    const given = this.givesWholeKeys
      ? this.#limiter.buildKey(/** @type {any} */ (identifier))
      : identifier;
    const call = new Call(action, this.policy, readIdentifier(given), cost, limits);
    this.requireOpen();
    return call;
  }

  /** @param {Call} call */
  keyOf({ action, identifier }) {
    const isKey = this.givesWholeKeys || action === native.SETTLE;
    return isKey ? identifier : native.buildKey(this.settings.prefix, identifier);
  }

  /** @type {Route} */
  submit = (call) => this.batcher.submit(call);

  /**
   * Makes a change that may let a waiter in.
   *
   * @param {Call} call
   * @returns {Promise<number>}
   */
  async release(call, route = this.submit) {
    const changes = await route(call);
    for (const { waiting } of [this, ...this.#liveCombinations()]) {
      if (changes > 0 && waiting.count > 0) waiting.wake(this, this.keyOf(call));
    }
    return changes;
  }

  /**
   * @param {Call} admission
   * @param {number} amount
   */
  async refund(admission, amount, route = this.submit) {
    const units = await this.giveBack(admission, amount, route);
    if (admission.counter >= 0 && amount > 0) this.reporter.onRefund(admission.identifier, units);
    return units;
  }

  /**
   * As `refund`, unreported: for a charge that the user never saw.
   *
   * @param {Call} admission
   * @param {number} amount
   */
  async giveBack(admission, amount, route = this.submit) {
    const { identifier, counter } = admission;
    if (counter < 0 || amount === 0) return 0;
    const call = new Call(
      native.REFUND,
      this.policy,
      identifier,
      Math.min(amount, admission.amount),
    );
    call.balance = admission.openBalance();
    return this.release(call, route);
  }

  /** @param {Call} admission */
  receiptFor(admission) {
    const { writer } = /** @type {Stamp} */ (admission.stamp);
    const { counter } = admission;
    return writeReceipt(this.settings.prefix, { key: this.keyOf(admission), writer, counter });
  }

  /**
   * @param {Receipt} receipt
   * @param {number | undefined} cost
   */
  async settle({ key, writer, counter }, cost, route = this.submit) {
    const call = new Call(native.SETTLE, this.policy, key, cost ?? -1);
    call.stamp = { at: 0, heardAt: 0, seen: 0, writer };
    call.counter = counter;
    this.reporter.onSettlement(key, cost, (await this.release(call, route)) > 0);
  }

  /** @param {Combination} combination */
  join(combination) {
    this.#liveCombinations();
    this.#combinations.add(new WeakRef(combination));
  }

  /** Refuses new calls, and waits for those that were made. */
  async drain() {
    this.isClosed = true;
    const closing = this.#liveCombinations().map((combination) => combination.close());
    await Promise.all([this.waiting.close(closedError()), ...closing]);
    await this.batcher.drain();
  }

  async close() {
    if (this.batcher.close()) this.reporter.warnOfBacklog();
    const { client, ownsClient, timeoutMs } = this.settings;
    if (client && ownsClient) await closeClient(client, timeoutMs);
  }

  #liveCombinations() {
    return [...this.#combinations].flatMap((weak) => {
      const combination = weak.deref();
      if (!combination) this.#combinations.delete(weak);
      return combination ?? [];
    });
  }

  /** @param {number} id */
  #open(id) {
    const { policy, prefix, timeoutMs, fallback, storage, denyCache, connection } = this.settings;
    const { windows, blockMs } = policy;
    const config = {
      prefix,
      windows,
      blockMs,
      timeoutMs,
      fallback,
      storage,
      denyCache,
      connection,
    };
    try {
      return new native.NativeEngine(getHost(), id, config, this.relay?.native);
    } catch (error) {
      throw invalidOption(messageOf(error));
    }
  }
}

module.exports = { Internals };
