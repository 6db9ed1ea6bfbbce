'use strict';

// Gathers calls, crosses into the engine with many at once, and settles their promises.

// Not the global, nor queueMicrotask: fake timers in users' tests replace both.
const { setImmediate } = require('node:timers');
const { openEngine } = require('./engine');
const { Relay } = require('./relay');
const { CallRows, Kind, MOST_OUTCOMES, Occasion, OutcomeRows } = require('./wire');

/** @import { Call } from './call' */
/** @import { Settings } from '../options/settings' */
/** @import { Reporter } from '../limiter/reporter' */

const OUTCOME_COUNT = 0xffff;
const HAS_NEWS = 1 << 16;
const HAS_REQUESTS = 1 << 17;
const RESOLVED = Promise.resolve();

/**
 * The engine knows its batcher only weakly, so that a dropped limiter is collected and its
 * connections close. This keeps those that still owe an answer.
 *
 * @type {Set<Batcher>}
 */
const busy = new Set();

/** @type {((outcome: any) => void) | undefined} */
let lastResolve;

/**
 * One executor for every promise spares a closure for each call.
 *
 * @param {(outcome: any) => void} resolve
 */
function captureResolve(resolve) {
  lastResolve = resolve;
}

class Batcher {
  /** Calls made and not yet settled. */
  pending = 0;
  /** @type {(Call | undefined)[]} Indexed by tag. */
  #calls = [];
  /** @type {number[]} */
  #freeTags = [];
  #flushingNow = false;
  #flushingLater = false;
  /** @type {(() => void) | undefined} */
  #onIdle;
  #rows;
  #outcomes;
  #reporter;
  #relay;

  /**
   * @param {Settings} settings
   * @param {Reporter} reporter
   */
  constructor(settings, reporter) {
    this.#rows = new CallRows(settings.policy);
    this.#outcomes = new OutcomeRows(settings.policy);
    this.#reporter = reporter;
    this.engine = openEngine(settings, new WeakRef(this));
    this.#relay = settings.client && new Relay(settings.client, this.engine);
  }

  /**
   * @param {number} verb
   * @param {Call} call
   * @param {number[]} [limits]
   * @returns {Promise<any>}
   */
  submit(verb, call, limits) {
    while (this.#rows.isFull) this.pump(Occasion.MID_BURST);
    const promise = new Promise(captureResolve);
    call.resolve = lastResolve;
    lastResolve = undefined;
    const tag = this.#freeTags.pop() ?? this.#calls.length;
    this.#calls[tag] = call;
    if (this.pending++ === 0) busy.add(this);
    this.#rows.add(tag, verb, call, limits);
    if (this.#rows.count === 1) this.#scheduleFlush();
    return promise;
  }

  /** Resolves once no call is pending. */
  async drain() {
    if (this.pending > 0) await new Promise((resolve) => (this.#onIdle = () => resolve(undefined)));
  }

  /** @param {number} occasion */
  pump(occasion) {
    const rows = this.#rows;
    let status;
    do {
      status = this.engine.pump(
        occasion,
        rows.count,
        rows.cells,
        rows.identifiers,
        this.#outcomes.cells,
      );
      rows.clear();
      this.#settle(status & OUTCOME_COUNT);
    } while ((status & OUTCOME_COUNT) === MOST_OUTCOMES);
    if (this.pending === 0) this.#becomeIdle();
    // These run users' code, which may call again, so they come last.
    if (status & HAS_REQUESTS) this.#relay?.forward();
    if (status & HAS_NEWS) this.engine.takeNews().forEach((news) => this.#reporter.report(news));
  }

  // A lone call leaves at once. With others out, the rest of this turn of the loop joins it: under
  // HTTP each request has a callback of its own, so microtasks alone would send batches of one.
  #scheduleFlush() {
    if (this.pending === 1) {
      if (!this.#flushingNow) void RESOLVED.then(this.#flushNow);
      this.#flushingNow = true;
    } else {
      if (!this.#flushingLater) setImmediate(this.#flushLater);
      this.#flushingLater = true;
    }
  }

  #flushNow = () => {
    this.#flushingNow = false;
    if (this.#rows.count > 0) this.pump(Occasion.END_OF_BURST);
  };

  #flushLater = () => {
    this.#flushingLater = false;
    if (this.#rows.count > 0) this.pump(Occasion.LOOP_TURNED);
  };

  /** @param {number} count */
  #settle(count) {
    const outcomes = this.#outcomes;
    /** @type {Promise<never>[] | undefined} */
    let rejections;
    for (let index = 0; index < count; index++) {
      const tag = outcomes.tag(index);
      const call = /** @type {Call} */ (this.#calls[tag]);
      const kind = outcomes.kind(index);
      let outcome;
      if (kind === Kind.DECIDED) {
        outcome = outcomes.result(index, call);
      } else if (kind === Kind.REFUNDED) {
        outcome = outcomes.value(index);
      } else if (kind === Kind.FAILED) {
        rejections ??= this.engine
          .takeErrors()
          .map((problem) => Promise.reject(this.#reporter.errorFor(problem)));
        outcome = rejections[outcomes.value(index)];
      }
      call.resolve?.(outcome);
      call.resolve = this.#calls[tag] = undefined;
      this.#freeTags.push(tag);
    }
    this.pending -= count;
  }

  #becomeIdle() {
    busy.delete(this);
    this.#onIdle?.();
    // Give back what a burst took.
    if (this.#calls.length > 16 * MOST_OUTCOMES) this.#calls.length = this.#freeTags.length = 0;
  }
}

module.exports = { Batcher };
