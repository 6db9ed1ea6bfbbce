'use strict';

// Calls and outcomes as rows of numbers. src/node/wire.rs is the other end, and gives the layout.

/** @import { RateLimitResult } from '../../index' */
/** @import { Call } from './call' */
/** @import { Policy } from '../options/policy' */

const Occasion = { MID_BURST: 0, END_OF_BURST: 1, LOOP_TURNED: 2 };

const Verb = { TAKE: 0, PEEK: 1, REFUND: 2, RESET: 3 };
/** Added to a verb when the identifier is the key as it stands. */
const WHOLE_KEY = 4;
const OWN_LIMITS = 8;

const Kind = { DECIDED: 0, REFUNDED: 1, DONE: 2, FAILED: 3 };
const ALLOWED = 1;
const DEGRADED = 2;
const NEVER_FITS = 4;

/** A full load crosses at once, so that Redis starts on it while more calls are made. */
const MOST_CALLS = 64;
const MOST_OUTCOMES = 256;

class CallRows {
  count = 0;
  identifiers = '';

  /** @param {Policy} policy */
  constructor(policy) {
    this.width = 5 + policy.windows.length;
    this.cells = new Float64Array(MOST_CALLS * this.width);
  }

  /**
   * @param {number} tag
   * @param {number} verb
   * @param {Call} call
   * @param {number[] | undefined} limits
   */
  add(tag, verb, { identifier, cost, ticket }, limits) {
    const { cells } = this;
    const row = this.count++ * this.width;
    cells[row] = tag;
    cells[row + 1] = limits ? verb | OWN_LIMITS : verb;
    cells[row + 2] = identifier.length;
    cells[row + 3] = cost;
    cells[row + 4] = ticket;
    if (limits) cells.set(limits, row + 5);
    this.identifiers += identifier;
  }

  get isFull() {
    return this.count === MOST_CALLS;
  }

  clear() {
    this.count = 0;
    this.identifiers = '';
  }
}

class OutcomeRows {
  /** @type {Call | undefined} */
  #lastAdmitted;

  /** @param {Policy} policy */
  constructor(policy) {
    this.width = 6 + 3 * policy.windows.length;
    this.cells = new Float64Array(MOST_OUTCOMES * this.width);
  }

  /** @param {number} index */
  tag(index) {
    return this.cells[index * this.width] | 0;
  }

  /** @param {number} index */
  kind(index) {
    return this.cells[index * this.width + 1];
  }

  /** @param {number} index */
  value(index) {
    return this.cells[index * this.width + 2];
  }

  /**
   * @param {number} index
   * @param {Call} call
   */
  result(index, call) {
    const { cells } = this;
    const row = index * this.width;
    const flags = cells[row + 2];
    const binding = row + 6 + 3 * cells[row + 5];
    /** @type {RateLimitResult} */
    const result = {
      allowed: (flags & ALLOWED) !== 0,
      remaining: cells[binding],
      resetTime: cells[binding + 1],
      limit: cells[binding + 2],
    };
    call.at = cells[row + 3];
    if (cells[row + 4] >= 0) {
      call.admit(cells[row + 4], this.#lastAdmitted);
      this.#lastAdmitted = call;
    }
    call.linkFrom(result);
    if (call.policy.named) {
      result.limits = call.policy.windows.map(({ name }, window) => {
        const quota = row + 6 + 3 * window;
        return {
          name,
          remaining: cells[quota],
          resetTime: cells[quota + 1],
          limit: cells[quota + 2],
        };
      });
    }
    if (flags & DEGRADED) result.degraded = true;
    if (flags & NEVER_FITS) result.neverFits = true;
    return result;
  }
}

module.exports = { CallRows, Kind, MOST_OUTCOMES, Occasion, OutcomeRows, Verb, WHOLE_KEY };
