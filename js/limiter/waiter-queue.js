'use strict';

// One identifier's waiters, in order: ask, sleep until the denial's resetTime, ask again.
//
// Every process wakes at the same resetTime, and the quickest would always win. So each waits a
// little longer, and halves that for each slot that it has lost since it last won.

const { Call } = require('../bridge/call');
const { CLAIM, WAIT } = require('../bridge/native');

/** @import { RateLimitResult } from '../../index' */
/** @import { Waiter, Waiting } from './waiting' */

/** @typedef {{ denial: RateLimitResult, opensAt: number, demand: string }} Refusal */

const LONGEST_DELAY_MS = 20;
const DELAY_PER_WINDOW = 0.02;
const MOST_ASKING = 256;
/** Where others want the slots too, a window's are taken in this many goes, with pauses between. */
const GOES_PER_WINDOW = 16;
/** A cost above 1 that keeps losing to smaller ones claims the key, and renews that in time. */
const LOSSES_BEFORE_CLAIM = 3;
const CLAIM_RENEWAL_MS = 4000;

/**
 * @param {Call} call
 * @param {number} window
 */
const limitOf = ({ limits, policy }, window) => limits?.[window] ?? policy.windows[window].limit;

/** @param {Call} call */
const neverFits = (call) =>
  call.policy.windows.some((_, window) => call.amount > limitOf(call, window));

/** @param {Waiter} waiter */
const demandOf = ({ calls }) => calls.map(({ amount, limits }) => `${amount} ${limits}`).join();

/** @param {Waiter} waiter */
const costOf = ({ calls }) => Math.max(...calls.map(({ amount }) => amount));

class WaiterQueue {
  /** @type {Map<Waiter, (() => void) | undefined>} With how to cancel its deadline's timer. */
  #waiters = new Map();
  /** @type {Set<Waiter>} Those at the front that have a call with the store. */
  #asking = new Set();
  /** @type {[Waiter, number[]][]} Those with a deadline not yet compared, and `#joined` with them. */
  #unjudged = [];
  /** For each part, the units that have ever joined the queue, and that have left it. */
  #joined;
  #left;
  #hasOverrides = false;
  /** @type {Refusal | undefined} */
  #refusal;
  /** @type {string | undefined} */
  #refusingKey;
  #losses = 1;
  #isContended = false;
  #wasWoken = false;
  /** @type {(() => void) | undefined} */
  #endSleep;
  /** @type {Promise<void> | undefined} */
  #running;
  #waiting;
  #clock;
  #onEmpty;

  /**
   * @param {Waiting} waiting
   * @param {() => void} onEmpty
   */
  constructor(waiting, onEmpty) {
    this.#waiting = waiting;
    this.#clock = waiting.decider.clock;
    this.#onEmpty = onEmpty;
    this.#joined = waiting.decider.parts.map(() => 0);
    this.#left = [...this.#joined];
  }

  /** @param {Waiter} waiter */
  add(waiter) {
    this.#waiters.set(waiter, undefined);
    waiter.calls.forEach(({ amount }, part) => (this.#joined[part] += amount));
    this.#hasOverrides ||= waiter.calls.some(({ limits }) => limits);
    if (waiter.deadline < Infinity) this.#unjudged.push([waiter, [...this.#joined]]);
    if (this.#endSleep && this.#refusal) this.#judge();
    this.#running ??= this.#run();
  }

  /**
   * One that is asking stays until its answer is in, so that nothing is left charged.
   *
   * @param {Waiter} waiter
   * @param {unknown} reason
   */
  cancel(waiter, reason) {
    if (!this.#waiters.has(waiter) || this.#asking.has(waiter)) return;
    this.#finish(waiter, Promise.reject(reason));
  }

  wake() {
    this.#wasWoken = true;
    this.#endSleep?.();
  }

  /** @param {Error} error */
  close(error) {
    for (const waiter of this.#waiters.keys()) this.cancel(waiter, error);
    return this.#running;
  }

  get #front() {
    return this.#waiters.keys().next().value;
  }

  async #run() {
    let count = 1;
    for (let front; (front = this.#front);) {
      const claims = this.#losses >= LOSSES_BEFORE_CLAIM && costOf(front) > 1;
      const [askedAt, demand] = [this.#clock.now(), demandOf(front)];
      const { admission, denial } = await this.#ask(claims ? CLAIM : WAIT, demand, count);
      const { remaining = 0, limit = 1 } = admission ?? {};
      const most = this.#isContended ? limit / GOES_PER_WINDOW : Infinity;
      count = Math.max(1, Math.min(MOST_ASKING, Math.min(remaining, most) / costOf(front)) | 0);
      if (admission || !denial) {
        this.#refusal = undefined;
        this.#losses = 0;
        this.#standBehind(undefined);
      }
      if (denial) await this.#sleepOff(denial, demand, askedAt, claims);
      else if (this.#isContended && admission && remaining > 0)
        await this.#sleep(this.#delayFor(admission) / 2);
    }
    this.#standBehind(undefined);
    this.#onEmpty();
  }

  /**
   * Asks for up to `count` waiters of one demand. Admissions go to the first, whichever got them.
   *
   * @param {number} action
   * @param {string} demand
   * @param {number} count
   */
  async #ask(action, demand, count) {
    const [waiting, { attempt, giveBack }] = [this.#waiting, this.#waiting.decider];
    for (const waiter of this.#waiters.keys()) {
      if (this.#asking.size === count || demandOf(waiter) !== demand) break;
      this.#asking.add(waiter);
    }
    const asking = [...this.#asking];
    this.#wasWoken = false;
    waiting.asking += asking.length;
    const outcomes = await Promise.allSettled(asking.map(({ calls }) => attempt(action, calls)));
    waiting.asking -= asking.length;
    const results = outcomes.flatMap((outcome) => ('value' in outcome ? outcome.value : []));
    const admissions = results.filter(({ allowed }) => allowed);
    const [admission, denial] = [admissions.at(-1), results.findLast(({ allowed }) => !allowed)];
    const failure = outcomes.find((outcome) => 'reason' in outcome);
    for (const waiter of asking.filter(({ signal }) => !signal?.aborted)) {
      const own = admissions.shift();
      if (own) this.#finish(waiter, own);
      else if (failure) this.#finish(waiter, Promise.reject(failure.reason));
    }
    if (admissions.length > 0) await Promise.allSettled(admissions.map(giveBack));
    this.#asking.clear();
    for (const waiter of asking) {
      if (waiter.signal?.aborted) this.cancel(waiter, waiter.signal.reason);
      else if (waiting.closedBy) this.cancel(waiter, waiting.closedBy);
    }
    return { admission, denial };
  }

  /**
   * @param {RateLimitResult} denial
   * @param {string} demand
   * @param {number} askedAt
   * @param {boolean} claims
   */
  async #sleepOff(denial, demand, askedAt, claims) {
    const { isStoreClock, now } = this.#clock;
    // Counted from when we asked, a slow link arrives as early as a quick one.
    const opensAt = isStoreClock
      ? denial.resetTime
      : askedAt + denial.resetTime - (Call.behind(denial)?.at ?? 0) + 1;
    const before = this.#refusal;
    if (
      before?.demand === demand &&
      denial.resetTime > before.denial.resetTime &&
      !denial.degraded
    ) {
      this.#isContended = !isStoreClock;
      this.#losses++;
    }
    this.#refusal = { denial, opensAt, demand };
    let front;
    while (
      (front = this.#front) &&
      demandOf(front) === demand &&
      Math.max(opensAt, now()) > front.deadline
    ) {
      this.#deny(front, denial);
    }
    if (!front || demandOf(front) !== demand) return;
    this.#judge();
    const isFirst = this.#standBehind(this.#keyBehind(denial, front));
    const delay = this.#delayFor(denial) * 0.5 ** this.#losses * (1 - Math.random() / 4);
    const ms = Math.min(opensAt + delay - now(), claims ? CLAIM_RENEWAL_MS : Infinity);
    if (!this.#wasWoken) await this.#sleep(isFirst ? Math.max(1, ms) : Infinity);
  }

  /** Denies those that can't be reached in time, and gives the others a timer. */
  #judge() {
    const { denial, opensAt } = /** @type {Refusal} */ (this.#refusal);
    for (const [waiter, joined] of this.#unjudged.splice(0)) {
      if (!this.#waiters.has(waiter)) continue;
      // Each limit's worth of units ahead of it takes a whole window.
      const waits = waiter.calls.flatMap(({ policy }, part) =>
        policy.windows.map(
          ({ limit, lengthMs }) =>
            Math.floor((joined[part] - this.#left[part] - 1) / limit) * lengthMs,
        ),
      );
      const later = this.#hasOverrides ? 0 : Math.max(0, ...waits);
      if (opensAt + later > waiter.deadline) this.#deny(waiter, denial, later);
      else
        this.#waiters.set(
          waiter,
          this.#clock.after(
            () => this.#onDeadline(waiter, denial),
            waiter.deadline - this.#clock.now(),
          ),
        );
    }
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult} denial An earlier one, in case the queue is moving.
   */
  #onDeadline(waiter, denial) {
    waiter.deadline = Math.min(waiter.deadline, this.#clock.now());
    if (waiter === this.#front) this.wake();
    else if (!this.#asking.has(waiter)) this.#deny(waiter, this.#refusal?.denial ?? denial);
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult} denial The front's.
   */
  #deny(waiter, denial, later = 0) {
    const own = { ...denial, resetTime: denial.resetTime + later };
    if (denial.limits) own.limits = denial.limits.map((quota) => ({ ...quota }));
    Call.behind(denial)?.linkFrom(own);
    this.#finish(waiter, own);
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult | Promise<never>} outcome
   */
  #finish(waiter, outcome) {
    const wasFront = waiter === this.#front;
    this.#waiters.get(waiter)?.();
    this.#waiters.delete(waiter);
    waiter.calls.forEach(({ amount }, part) => (this.#left[part] += amount));
    if (this.#unjudged.length > 2 * this.#waiters.size + 16) {
      this.#unjudged = this.#unjudged.filter(([each]) => this.#waiters.has(each));
    }
    this.#waiting.finish(waiter, outcome);
    if (!wasFront || !this.#endSleep) return;
    const next = this.#front;
    if (!next || demandOf(next) !== this.#refusal?.demand) this.wake();
  }

  /** @param {string | undefined} key */
  #standBehind(key) {
    const from = this.#refusingKey;
    this.#refusingKey = key;
    return this.#waiting.move(this, from, key);
  }

  /**
   * The key whose limit binds.
   *
   * @param {RateLimitResult} denial
   * @param {Waiter} waiter
   */
  #keyBehind({ limits, resetTime }, { calls }) {
    const window = Math.max(0, limits?.findIndex((quota) => quota.resetTime === resetTime) ?? 0);
    const part = calls.flatMap(({ policy }, index) => policy.windows.map(() => index))[window];
    return this.#waiting.decider.parts[part].keyOf(calls[part]);
  }

  /** @param {RateLimitResult} result */
  #delayFor(result) {
    const lengths = Call.behind(result)?.policy.windows.map(({ lengthMs }) => lengthMs) ?? [];
    return this.#clock.isStoreClock
      ? 0
      : Math.min(LONGEST_DELAY_MS, DELAY_PER_WINDOW * Math.min(...lengths));
  }

  /** @param {number} ms */
  async #sleep(ms) {
    if (this.#waiters.size === 0) return;
    /** @type {(() => void) | undefined} */
    let cancel;
    await new Promise((resolve) => {
      this.#endSleep = () => resolve(undefined);
      if (ms < Infinity) cancel = this.#clock.after(this.#endSleep, ms);
    });
    cancel?.();
    this.#endSleep = undefined;
  }
}

module.exports = { WaiterQueue, neverFits };
