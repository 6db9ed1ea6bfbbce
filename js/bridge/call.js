'use strict';

/** @import { Policy } from '../options/policy' */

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
  /** The time of the decision, on the store's clock. */
  at = 0;
  /** The store's name for the admission, or -1 if nothing was charged. */
  ticket = -1;
  /** @type {Call} The first of the calls that the store keeps as one admission. */
  first = this;
  /** On that first call: the units that the admission holds. */
  held = 0;

  /**
   * @param {Policy} policy
   * @param {string} identifier
   * @param {number} cost Refunds lower it. For a refund itself, what the admission is to keep.
   */
  constructor(policy, identifier, cost) {
    this.policy = policy;
    this.identifier = identifier;
    this.cost = cost;
  }

  /**
   * @param {number} ticket
   * @param {Call | undefined} previous The call that settled just before.
   */
  admit(ticket, previous) {
    this.ticket = ticket;
    if (previous?.ticket === ticket && previous.identifier === this.identifier) {
      this.first = previous.first;
    }
    this.first.held += this.cost;
  }

  /**
   * @param {number} units Negative to undo.
   * @returns {number} What the admission is to keep.
   */
  release(units) {
    this.cost -= units;
    return (this.first.held -= units);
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

module.exports = { Call };
