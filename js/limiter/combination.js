'use strict';

// The inside of a combination: where its decisions and changes go.

const { Batcher } = require('../bridge/batcher');
const { Call, CombinedCall } = require('../bridge/call');
const { closedError, invalidOption, warn } = require('../errors');
const { MONOTONIC } = require('./clocks');
const { decideInTurn } = require('./in-turn');
const { Waiting } = require('./waiting');

/** @import { RateLimitResult } from '../../index' */
/** @import { Shape } from '../bridge/call' */
/** @import { Internals, Route } from './internals' */

/**
 * @param {string[]} names
 * @param {Internals[]} parts
 * @returns {Shape}
 */
function shapeOf(names, parts) {
  const windows = parts.flatMap(({ policy }, index) =>
    policy.windows.map((window) => ({
      ...window,
      name: policy.windows.length > 1 ? `${names[index]}.${window.name}` : names[index],
    })),
  );
  const repeated = windows.find(
    ({ name }, index) => windows.findIndex((other) => other.name === name) < index,
  );
  if (repeated)
    throw invalidOption(`Two of the parts' limits are named ${JSON.stringify(repeated.name)}`);
  return { windows, named: true };
}

class Combination {
  /** @type {Batcher | undefined} Only for several parts on one store. */
  batcher;
  /** @type {Batcher[]} One for each part that was decided in turn, apart from its own stats. */
  #loneBatchers = [];
  /** Whether some keys have proved to be for ever out of one script call's reach. */
  #isApart = false;
  /** @type {Set<Promise<unknown>>} */
  #inTurn = new Set();

  /**
   * @param {string[]} names
   * @param {Internals[]} parts
   */
  constructor(names, parts) {
    this.names = names;
    this.parts = parts;
    this.shape = shapeOf(names, parts);
    this.clock = parts.every(({ clock }) => clock.isStoreClock) ? parts[0].clock : MONOTONIC;
    const [engine, ...others] = parts.map(({ batcher }) => batcher.engine);
    if (!engine.hasStoreOf(others)) this.#goApart();
    else if (others.length > 0)
      this.batcher = new Batcher(this.#owner(parts), (id) => engine.combine(id, others));
    this.waiting = new Waiting({
      parts,
      clock: this.clock,
      decide: (action, calls) => this.decide(action, calls),
      giveBack: (result) => this.#giveBack(/** @type {CombinedCall} */ (Call.behind(result))),
    });
    parts.forEach((part) => part.join(this));
  }

  /**
   * @param {number} action
   * @param {Call[]} calls One for each part.
   * @returns {Promise<RateLimitResult>}
   */
  decide(action, calls) {
    const call = new CombinedCall(action, this.shape, calls);
    return this.batcher ? this.batcher.submit(call) : this.#decideInTurn(call);
  }

  /**
   * Each part's own admission.
   *
   * @param {CombinedCall} call
   */
  admissionsOf({ parts, wentApart, stamp, counter }) {
    return wentApart ? parts : parts.map((part) => Object.assign(part, { stamp, counter }));
  }

  /**
   * @param {CombinedCall} call
   * @param {number[]} amounts All of it for a part that has none.
   */
  refund(call, amounts) {
    const refunds = this.admissionsOf(call).map((admission, index) =>
      this.parts[index].refund(
        admission,
        amounts[index] ?? Infinity,
        this.routeOf(index, call.wentApart),
      ),
    );
    return Promise.all(refunds);
  }

  /**
   * A change goes through the engine that has the decisions, to keep its order among them.
   *
   * @param {number} index
   * @returns {Route}
   */
  routeOf(index, wentApart = this.#isApart) {
    const { batcher } = this;
    return batcher && !wentApart ? (call) => batcher.submit(call, index) : this.#loneRouteOf(index);
  }

  /** That of a recent decision. */
  get stamp() {
    return this.batcher?.stamp ?? this.#loneBatchers[0]?.stamp;
  }

  /** It ends with the first of its parts. */
  async close() {
    await this.waiting.close(closedError());
    await this.batcher?.drain();
    await Promise.allSettled(this.#inTurn);
    const batchers = [this.batcher, ...this.#loneBatchers];
    await Promise.all(batchers.map((batcher) => batcher?.drain()));
    for (const batcher of batchers.filter((each) => each !== undefined)) {
      if (batcher.close()) this.parts[0].reporter.warnOfBacklog();
      this.parts.forEach(({ reporter }) => reporter.forget(batcher));
    }
  }

  /** @param {CombinedCall} call */
  #giveBack(call) {
    const refunds = this.admissionsOf(call).map((admission, index) =>
      this.parts[index].giveBack(admission, Infinity, this.routeOf(index)),
    );
    return Promise.all(refunds);
  }

  /**
   * @param {number} index
   * @returns {Route}
   */
  #loneRouteOf(index) {
    const part = this.parts[index];
    const open = (/** @type {number} */ id) => part.batcher.engine.combine(id, []);
    return (call) =>
      (this.#loneBatchers[index] ??= new Batcher(this.#owner([part]), open)).submit(call);
  }

  /**
   * @param {Internals[]} parts
   * @returns {import('../bridge/batcher').Owner}
   */
  #owner(parts) {
    const { clock } = this;
    const [{ relay, reporter }] = parts;
    return {
      sources: parts,
      relay,
      clock,
      errorFor: reporter.errorFor,
      onFailure: (call, error) => {
        const calls = call instanceof CombinedCall ? call.parts : [call];
        calls.forEach((own) =>
          parts.find(({ policy }) => policy === own.policy)?.reporter.onFailure(own, error),
        );
      },
      onNotice: (notice, source) => {
        parts.forEach((part) =>
          part.reporter.onNotice({ ...notice, evictionPolicy: undefined }, source),
        );
      },
      decideApart: (call, lasting) => {
        if (lasting) this.#goApart();
        return this.#decideInTurn(call);
      },
    };
  }

  /** @param {CombinedCall} call */
  async #decideInTurn(call) {
    const routes = this.parts.map((_, index) => this.#loneRouteOf(index));
    const decision = decideInTurn(this.parts, routes, call);
    this.#inTurn.add(decision);
    return decision.finally(() => this.#inTurn.delete(decision));
  }

  #goApart() {
    if (this.#isApart) return;
    this.#isApart = true;
    warn(
      'NOT_ATOMIC',
      `The parts ${this.names.join(', ')} can't be decided in one step, so they are charged in ` +
        'turn. That never admits too much, but can refuse a call that would have fitted. Give ' +
        'them different prefixes, the same redisUrl or redisClient, not a sharding proxy, and on ' +
        'a cluster one hash tag in their prefixes, such as "{quota}user" and "{quota}tenant".',
    );
  }
}

module.exports = { Combination };
