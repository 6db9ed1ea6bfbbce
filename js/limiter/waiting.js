'use strict';

// Who is waiting for a slot. Each identifier has a queue, and only its front asks the store.

const { Call } = require('../bridge/call');
const { WAIT } = require('../bridge/native');
const { codedError } = require('../errors');
const { readWaitOptions } = require('../options/policy');
const { AwaitedKey } = require('./awaited-key');
const { Fairness } = require('./fairness');
const { WaiterQueue } = require('./waiter-queue');

/** @import { RateLimitResult } from '../../index' */
/** @import { Clock } from './clocks' */
/** @import { Internals } from './internals' */

/**
 * @typedef {object} Decider
 * @property {Internals[]} parts
 * @property {Clock} clock
 * @property {(action: number, calls: Call[]) => Promise<RateLimitResult>} decide
 * @property {(result: RateLimitResult) => Promise<unknown>} giveBack
 */

/**
 * @typedef {object} Waiter
 * @property {Call[]} calls One for each part.
 * @property {string} demand Equal for waiters that ask for the same.
 * @property {WaiterQueue} queue
 * @property {number} deadline
 * @property {(() => void) | undefined} cancelTimer That of its deadline.
 * @property {AbortSignal | undefined} signal
 * @property {(result: RateLimitResult | Promise<never>) => void} resolve
 */

const MOST_WAITERS = 250_000;
const MOST_REMEMBERED = 1000;

/** @param {Call} call */
const neverFits = ({ amount, limits, policy }) =>
  policy.windows.some(({ limit }, window) => amount > (limits?.[window] ?? limit));

class Waiting {
  count = 0;
  /** How many of them have a call with the store. */
  asking = 0;
  /** How many were given a denial. */
  denied = 0;
  /** Of those, how many by a fallback. */
  degraded = 0;
  /** @type {Error | undefined} */
  closedBy;
  /** @type {Map<string, WaiterQueue>} */
  #queues = new Map();
  /** @type {Map<string, AwaitedKey>} */
  #keys = new Map();
  /** The part of each entry of a result's `limits`. */
  #partOf;
  #shortestWindowMs;
  /**
   * For full keys whose queues have emptied: a caller that awaits each call has a new queue for each.
   *
   * @type {Map<string, Fairness>}
   */
  #remembered = new Map();
  /**
   * One listener for each signal: adding one takes time in proportion to those that it has.
   *
   * @type {Map<AbortSignal, Set<Waiter>>}
   */
  #bySignal = new Map();

  /** @param {Decider} decider */
  constructor(decider) {
    const windows = decider.parts.map(({ policy }) => policy.windows);
    this.decider = decider;
    this.#shortestWindowMs = Math.min(...windows.flat().map(({ lengthMs }) => lengthMs));
    this.#partOf = windows.flatMap((own, part) => own.map(() => part));
  }

  get idle() {
    return this.count - this.asking;
  }

  /**
   * @param {Call[]} calls
   * @param {unknown} options
   * @returns {Promise<RateLimitResult>}
   */
  acquire(calls, options) {
    const { signal, longest } = readWaitOptions(options);
    if (signal?.aborted) throw signal.reason;
    if (calls.some(neverFits)) {
      return this.attempt(WAIT, calls).then((denial) => {
        this.#count(denial);
        return denial;
      });
    }
    if (this.count >= MOST_WAITERS) {
      throw codedError(
        'ERR_RATE_LIMIT_QUEUE_FULL',
        `${MOST_WAITERS} calls are already waiting for a slot`,
      );
    }
    const queue = this.#queueFor(calls);
    const demand = calls.map(({ amount, limits }) => `${amount} ${limits ?? ''}`).join();
    const deadline = this.decider.clock.now() + longest;
    return new Promise((resolve) => {
      const waiter = { calls, demand, queue, signal, resolve, deadline, cancelTimer: undefined };
      this.count++;
      if (signal && !this.#bySignal.has(signal)) {
        this.#bySignal.set(signal, new Set());
        signal.addEventListener('abort', this.#onAbort);
      }
      if (signal) this.#bySignal.get(signal)?.add(waiter);
      queue.add(waiter);
    });
  }

  /**
   * Asks the store once. A call is good for one answer, so it sends copies.
   *
   * @param {number} action
   * @param {Call[]} calls
   */
  attempt(action, calls) {
    const copies = calls.map(
      ({ policy, identifier, amount, limits }) =>
        new Call(action, policy, identifier, amount, limits),
    );
    return this.decider.decide(action, copies);
  }

  /**
   * For a waiter that has left its queue.
   *
   * @param {Waiter} waiter
   * @param {RateLimitResult | Promise<never>} outcome
   */
  finish(waiter, outcome) {
    const { signal } = waiter;
    const others = signal && this.#bySignal.get(signal);
    if (signal && others?.delete(waiter) && others.size === 0) {
      this.#bySignal.delete(signal);
      signal.removeEventListener('abort', this.#onAbort);
    }
    this.count--;
    waiter.cancelTimer?.();
    if ('allowed' in outcome) this.#count(outcome);
    waiter.resolve(outcome);
  }

  /** @param {RateLimitResult} denial */
  partThatBinds({ limits, resetTime }) {
    const window = limits?.findIndex((quota) => quota.resetTime === resetTime) ?? 0;
    return this.#partOf[Math.max(0, window)];
  }

  /**
   * @param {RateLimitResult} result
   * @param {number} part
   */
  remainingIn(result, part) {
    const quotas = (result.limits ?? [result]).filter((_, window) => this.#partOf[window] === part);
    return Math.min(...quotas.map(({ remaining }) => remaining));
  }

  /**
   * @param {Internals} part
   * @param {string} key It may have room sooner than it said.
   */
  wake(part, key) {
    this.#keys.get(this.#nameOf(part, key))?.onRelease();
  }

  /** @param {Error} error */
  async close(error) {
    this.closedBy = error;
    await Promise.all([...this.#queues.values()].map((queue) => queue.close(error)));
  }

  /** @param {RateLimitResult} result */
  #count({ allowed, degraded }) {
    if (!allowed) this.denied++;
    if (!allowed && degraded) this.degraded++;
  }

  /**
   * Two stores may have keys of one name.
   *
   * @param {Internals} part
   * @param {string} key
   */
  #nameOf(part, key) {
    return `${this.decider.parts.indexOf(part)} ${key}`;
  }

  /** @param {Call[]} calls */
  #queueFor(calls) {
    const name = JSON.stringify(calls.map(({ identifier }) => identifier));
    const known = this.#queues.get(name);
    if (known) return known;
    const keys = this.decider.parts.map((part, index) => {
      const keyName = this.#nameOf(part, part.keyOf(calls[index]));
      const key = this.#keys.get(keyName) ?? new AwaitedKey(keyName);
      if (key.queues++ === 0) this.#keys.set(keyName, key);
      return key;
    });
    const fairness =
      this.#remembered.get(name) ?? new Fairness(this.decider.clock, this.#shortestWindowMs);
    this.#remembered.delete(name);
    const queue = new WaiterQueue(this, keys, fairness, () => {
      this.#queues.delete(name);
      if (this.#remembered.size === MOST_REMEMBERED) this.#remembered.clear();
      if (fairness.isKeyFull) this.#remembered.set(name, fairness);
      for (const key of keys) if (--key.queues === 0) this.#keys.delete(key.name);
    });
    this.#queues.set(name, queue);
    return queue;
  }

  #onAbort = (/** @type {Event} */ event) => {
    const signal = /** @type {AbortSignal} */ (event.target);
    for (const waiter of this.#bySignal.get(signal) ?? [])
      waiter.queue.cancel(waiter, signal.reason);
  };
}

module.exports = { Waiting };
