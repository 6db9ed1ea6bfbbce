'use strict';

const { NativeBalance, RESERVE } = require('./native');

/** @import { Window } from '../options/policy' */

/**
 * What a result's figures are for.
 *
 * @typedef {object} Shape
 * @property {Window[]} windows
 * @property {boolean} named Whether results list their limits.
 */

/**
 * When and by whom a decision was made. A batch's calls share one.
 *
 * @typedef {object} Stamp
 * @property {number} at On the store's clock.
 * @property {number} heardAt On our monotonic clock.
 * @property {number} writer
 * @property {number} seen
 */

/** Lends its `this` to a subclass, which can then put private fields on any object. */
class Borrowed {
  /** @param {object} target */
  constructor(target) {
    return target;
  }
}

/** A link that leaves a result a plain object, at a fraction of a WeakMap's cost. */
class Link extends Borrowed {
  #call;

  /**
   * @param {object} result
   * @param {Call} call
   */
  constructor(result, call) {
    super(result);
    this.#call = call;
  }

  /** @param {object} result */
  static follow(result) {
    return #call in result ? result.#call : undefined;
  }
}

/** One call to the engine. It stays with its result, for refunds and headers. */
class Call {
  /** @type {((outcome: any) => void) | undefined} */
  resolve = undefined;
  /** @type {Stamp | undefined} */
  stamp = undefined;
  /** With the stamp's writer, it names the admission. -1 if nothing was charged. */
  counter = -1;
  /** @type {Call | number} How many calls the admission is for, or else the first of them. */
  group = 1;
  /** @type {InstanceType<typeof NativeBalance> | undefined} */
  balance = undefined;

  /**
   * @param {number} action
   * @param {Shape} policy
   * @param {string} identifier
   * @param {number} amount A cost, or what the action takes in place of one.
   * @param {number[]} [limits]
   */
  constructor(action, policy, identifier, amount, limits) {
    this.action = action;
    this.policy = policy;
    this.identifier = identifier;
    this.amount = amount;
    this.limits = limits;
  }

  /** The time of the decision, on the store's clock. */
  get at() {
    return this.stamp?.at;
  }

  /**
   * For a call that was charged.
   *
   * @returns {InstanceType<typeof NativeBalance>}
   */
  openBalance() {
    const { group, counter, amount } = this;
    if (typeof group !== 'number') return (this.balance ??= group.openBalance().beside(amount));
    const { at, writer, seen } = /** @type {Stamp} */ (this.stamp);
    const admission = { at, writer, seen, counter, reserved: this.action === RESERVE };
    return (this.balance ??= new NativeBalance(admission, group, amount));
  }

  /** @param {object} result */
  linkFrom(result) {
    new Link(result, this);
  }

  /** @param {unknown} result */
  static behind(result) {
    return Link.follow(Object(result));
  }
}

/** A decision over several limiters. Each part is a call of its own, for refunds. */
class CombinedCall extends Call {
  /** Whether each part was decided by its own limiter. */
  wentApart = false;

  /**
   * @param {number} action
   * @param {Shape} shape
   * @param {Call[]} parts
   */
  constructor(action, shape, parts) {
    super(action, shape, '', 0);
    this.parts = parts;
  }
}

module.exports = { Call, CombinedCall };
