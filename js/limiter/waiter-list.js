'use strict';

// One queue's waiters in order, and which of them can still be reached by their deadlines.

const { OrderedSet } = require('./ordered-set');

/** @import { Waiter } from './waiting' */

/** @extends {OrderedSet<Waiter>} */
class WaiterList extends OrderedSet {
  /** @type {Map<Waiter, number[]>} Those with a deadline not yet compared, and `#joined` then. */
  #unjudged = new Map();
  /** @type {number[]} For each part, the units that have ever joined. */
  #joined = [];
  /** @type {number[]} And those that have left. */
  #left = [];
  #hasOverrides = false;

  /** @param {Waiter} waiter */
  add(waiter) {
    super.add(waiter);
    addUnits(this.#joined, waiter);
    this.#hasOverrides ||= waiter.calls.some(({ limits }) => limits);
    if (waiter.deadline < Infinity) this.#unjudged.set(waiter, [...this.#joined]);
  }

  /** @param {Waiter} waiter */
  delete(waiter) {
    super.delete(waiter);
    addUnits(this.#left, waiter);
    this.#unjudged.delete(waiter);
  }

  /**
   * Gives each waiter that has a deadline once, with the least that it waits after the first passes.
   *
   * @param {(waiter: Waiter, laterMs: number) => void} judge It may delete the waiter.
   */
  judgeNew(judge) {
    for (const [waiter, joined] of this.#unjudged) {
      // Each limit's worth of units ahead of it takes a whole window.
      const waits = waiter.calls.flatMap(({ policy }, part) => {
        const ahead = joined[part] - (this.#left[part] ?? 0) - 1;
        return policy.windows.map(({ limit, lengthMs }) => Math.floor(ahead / limit) * lengthMs);
      });
      judge(waiter, this.#hasOverrides ? 0 : Math.max(0, ...waits));
    }
    this.#unjudged.clear();
  }
}

/**
 * @param {number[]} sums
 * @param {Waiter} waiter
 */
function addUnits(sums, { calls }) {
  calls.forEach(({ amount }, part) => (sums[part] = (sums[part] ?? 0) + amount));
}

module.exports = { WaiterList };
