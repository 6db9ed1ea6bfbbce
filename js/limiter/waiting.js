'use strict';

// Who is waiting for a slot. Each identifier has a queue, and only its front asks the store.

const { WAIT } = require('../bridge/native');
const { codedError, invalidArgument } = require('../errors');
const { toNumber } = require('../options/input');
const { WaiterQueue, neverFits } = require('./waiter-queue');

/** @import { RateLimitResult } from '../../index' */
/** @import { Call } from '../bridge/call' */
/** @import { Clock } from './clocks' */
/** @import { Part } from './part' */

/**
 * @typedef {object} Decider
 * @property {Part[]} parts
 * @property {Clock} clock
 * @property {(action: number, calls: Call[]) => Promise<RateLimitResult>} attempt
 * @property {(result: RateLimitResult) => Promise<unknown>} giveBack
 */

/**
 * @typedef {object} Waiter
 * @property {Call[]} calls One for each part.
 * @property {WaiterQueue} queue
 * @property {number} deadline
 * @property {AbortSignal | undefined} signal
 * @property {(result: RateLimitResult | Promise<never>) => void} resolve
 */

const MOST_WAITERS = 250_000;

/** @param {any} options */
function readWaitOptions(options) {
  const { signal = undefined, maxWaitMs = Infinity } = options ?? {};
  if (signal !== undefined && signal !== null && typeof signal.addEventListener !== 'function') {
    throw invalidArgument("signal must be an AbortSignal, such as a controller's signal");
  }
  const longest = toNumber(maxWaitMs);
  if (!(longest >= 0)) throw invalidArgument('maxWaitMs must be a number from 0');
  return { signal: /** @type {AbortSignal | undefined} */ (signal ?? undefined), longest };
}

class Waiting {
  count = 0;
  /** How many of them have a call with the store. */
  asking = 0;
  /** How many were given a denial. */
  denied = 0;
  /** @type {Error | undefined} */
  closedBy;
  /** @type {Map<string, WaiterQueue>} */
  #queues = new Map();
  /**
   * The queues that each key has refused. Only the first has a timer, so that the users of one
   * tenant don't all ask for its next slot.
   *
   * @type {Map<string, Set<WaiterQueue>>}
   */
  #refusedBy = new Map();
  /**
   * One listener for each signal: adding one takes time in proportion to those that it has.
   *
   * @type {Map<AbortSignal, Set<Waiter>>}
   */
  #bySignal = new Map();

  /** @param {Decider} decider */
  constructor(decider) {
    this.decider = decider;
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
      this.denied++;
      return this.decider.attempt(WAIT, calls);
    }
    if (this.count >= MOST_WAITERS) {
      throw codedError(
        'ERR_RATE_LIMIT_QUEUE_FULL',
        `${MOST_WAITERS} calls are already waiting for a slot`,
      );
    }
    const name = JSON.stringify(calls.map(({ identifier }) => identifier));
    const queue = this.#queues.get(name) ?? new WaiterQueue(this, () => this.#queues.delete(name));
    this.#queues.set(name, queue);
    return new Promise((resolve) => {
      const waiter = {
        calls,
        queue,
        signal,
        resolve,
        deadline: this.decider.clock.now() + longest,
      };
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
    if ('allowed' in outcome && !outcome.allowed) this.denied++;
    waiter.resolve(outcome);
  }

  /**
   * Moves a queue from one key's list to another's.
   *
   * @param {WaiterQueue} queue
   * @param {string | undefined} from
   * @param {string | undefined} to
   * @returns {boolean} Whether it is the first there.
   */
  move(queue, from, to) {
    if (from !== undefined && from !== to) {
      const queues = /** @type {Set<WaiterQueue>} */ (this.#refusedBy.get(from));
      const [first] = queues;
      queues.delete(queue);
      if (queues.size === 0) this.#refusedBy.delete(from);
      if (first === queue) this.wake(from);
    }
    if (to === undefined) return false;
    const queues = this.#refusedBy.get(to) ?? new Set();
    this.#refusedBy.set(to, queues.add(queue));
    return queues.values().next().value === queue;
  }

  /** @param {string} key It may have room sooner than it said. */
  wake(key) {
    this.#refusedBy.get(key)?.values().next().value?.wake();
  }

  /** @param {Error} error */
  async close(error) {
    this.closedBy = error;
    await Promise.all([...this.#queues.values()].map((queue) => queue.close(error)));
  }

  #onAbort = (/** @type {Event} */ event) => {
    const signal = /** @type {AbortSignal} */ (event.target);
    for (const waiter of this.#bySignal.get(signal) ?? [])
      waiter.queue.cancel(waiter, signal.reason);
  };
}

module.exports = { Waiting };
