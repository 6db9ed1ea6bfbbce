'use strict';

// One identifier's waiters, in order: ask, sleep until the denial's resetTime, ask again.

const { Call } = require('../bridge/call');
const { CLAIM, PEEK, WAIT } = require('../bridge/native');
const { WaiterList } = require('./waiter-list');

/** @import { RateLimitResult } from '../../index' */
/** @import { AwaitedKey } from './awaited-key' */
/** @import { Fairness } from './fairness' */
/** @import { Waiter, Waiting } from './waiting' */

/**
 * @typedef {object} Refusal
 * @property {RateLimitResult} denial
 * @property {number} opensAt On the limiter's clock.
 * @property {string} demand
 * @property {boolean} claims
 */

const MOST_ASKING = 256;
/** A claim in Redis lasts 5 s. */
const CLAIM_RENEWAL_MS = 4000;

/** @param {Waiter} waiter */
const costOf = ({ calls }) => Math.max(...calls.map(({ amount }) => amount));

class WaiterQueue {
  #waiters = new WaiterList();
  /** @type {Set<Waiter>} Those at the front that have a call with the store. */
  #asking = new Set();
  /** @type {Refusal | undefined} The last, unless there was an admission since. */
  #refusal;
  /** @type {AwaitedKey | undefined} */
  #refusedBy;
  /** @type {(() => void) | undefined} */
  #endSleep;
  /** @type {Promise<void> | undefined} */
  #running;
  #waiting;
  #clock;
  #keys;
  #fairness;
  #onEmpty;

  /**
   * @param {Waiting} waiting
   * @param {AwaitedKey[]} keys One for each part.
   * @param {Fairness} fairness
   * @param {() => void} onEmpty
   */
  constructor(waiting, keys, fairness, onEmpty) {
    this.#waiting = waiting;
    this.#clock = waiting.decider.clock;
    this.#keys = keys;
    this.#fairness = fairness;
    this.#onEmpty = onEmpty;
  }

  /** @param {Waiter} waiter */
  add(waiter) {
    this.#waiters.add(waiter);
    if (this.#endSleep && this.#refusal) this.#judge(this.#refusal);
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
    this.#endSleep?.();
  }

  /** @param {Error} error */
  close(error) {
    for (const waiter of this.#waiters) this.cancel(waiter, error);
    return this.#running;
  }

  async #run() {
    let count = 1;
    for (let front = this.#waiters.first; front; front = this.#waiters.first) {
      const cost = costOf(front);
      const askedAt = this.#clock.now();
      const pausedUntil = this.#fairness.takePause();
      if (askedAt < pausedUntil && pausedUntil < front.deadline) {
        await this.#sleep(pausedUntil - askedAt);
        continue;
      }
      const claims = this.#fairness.claims(cost);
      const claimed = claims ? undefined : this.#claimByAnother();
      const releases = this.#keys.map((key) => key.releases);
      const asked = this.#firstWith(front.demand, claimed ? 1 : count);
      const { admission, denial, admitted } = await this.#ask(asked, claims, claimed?.denial);
      if (admission) this.#fairness.onAdmission((admitted * cost) / admission.limit);
      if (admission || !denial) this.#endRefusal(front, denial ? undefined : admission);
      count = 1;
      if (denial) {
        const opensAt = this.#opensAt(denial, askedAt);
        const part = claimed?.part ?? this.#waiting.partThatBinds(denial);
        const sleepMs = this.#refuse({ denial, opensAt, demand: front.demand, claims }, part);
        // Room that was made while it asked may not be in the answer, unless it was its own charge
        // of the same key as an earlier part.
        const key = this.#keys[part];
        const isTwice = this.#keys.indexOf(key) !== this.#keys.lastIndexOf(key);
        if (key.releases === releases[part] || isTwice) await this.#sleep(sleepMs);
      } else if (admission) {
        const units = Math.min(admission.remaining, this.#fairness.mostOf(admission.limit));
        count = Math.max(1, Math.min(MOST_ASKING, Math.floor(units / cost)));
      }
    }
    this.#refusedBy?.remove(this, 0);
    this.#onEmpty();
  }

  /** A claim in the store holds back other processes. This holds back our own other queues. */
  #claimByAnother() {
    for (const [part, { refused }] of this.#keys.entries()) {
      const refusal = refused.first && refused.first !== this ? refused.first.#refusal : undefined;
      if (refusal?.claims) return { part, denial: refusal.denial };
    }
  }

  /**
   * @param {string} demand
   * @param {number} most
   */
  #firstWith(demand, most) {
    const waiters = [];
    for (const waiter of this.#waiters) {
      if (waiters.length === most || waiter.demand !== demand) break;
      waiters.push(waiter);
    }
    return waiters;
  }

  /**
   * Asks for waiters of one demand. Admissions go to the first, whichever got them.
   *
   * @param {Waiter[]} asked
   * @param {boolean} claims
   * @param {RateLimitResult} [claimants] With this denial ahead of it, it only gets its figures.
   */
  async #ask(asked, claims, claimants) {
    const waiting = this.#waiting;
    const action = claimants ? PEEK : claims ? CLAIM : WAIT;
    this.#asking = new Set(asked);
    waiting.asking += asked.length;
    const attempts = asked.map(({ calls }) => waiting.attempt(action, calls));
    const outcomes = await Promise.allSettled(attempts);
    waiting.asking -= asked.length;
    const results = outcomes.flatMap((outcome) => ('value' in outcome ? outcome.value : []));
    if (claimants) results.forEach((result) => holdBack(result, claimants.resetTime));
    const admissions = results.filter(({ allowed }) => allowed);
    const admission = admissions.at(-1);
    const denial = results.findLast(({ allowed }) => !allowed);
    const admitted = admissions.length;
    const failure = outcomes.find((outcome) => 'reason' in outcome);
    for (const waiter of asked.filter(({ signal }) => !signal?.aborted)) {
      const own = admissions.shift();
      if (own) this.#finish(waiter, own);
      else if (failure) this.#finish(waiter, Promise.reject(failure.reason));
    }
    if (admissions.length > 0) await Promise.allSettled(admissions.map(waiting.decider.giveBack));
    this.#asking.clear();
    for (const waiter of asked) {
      if (waiter.signal?.aborted) this.cancel(waiter, waiter.signal.reason);
      else if (waiting.closedBy) this.cancel(waiter, waiting.closedBy);
      else if (denial && waiter.deadline < this.#clock.now()) this.#deny(waiter, denial);
    }
    return { admission, denial, admitted };
  }

  /**
   * Counted from when we asked, a slow link arrives as early as a quick one.
   *
   * @param {RateLimitResult} denial
   * @param {number} askedAt
   */
  #opensAt(denial, askedAt) {
    if (this.#clock.isStoreClock) return denial.resetTime;
    return askedAt + denial.resetTime - (Call.behind(denial)?.at ?? 0) + 1;
  }

  /**
   * @param {Refusal} refusal
   * @param {number} part The one that refused.
   * @returns {number} How long to sleep.
   */
  #refuse(refusal, part) {
    const { denial, opensAt, demand, claims } = refusal;
    const before = this.#refusal;
    const now = this.#clock.now();
    const isLater = before?.demand === demand && denial.resetTime > before.denial.resetTime;
    if (!denial.degraded) this.#fairness.onDenial(opensAt, isLater);
    this.#refusal = refusal;
    for (const waiter of this.#waiters) {
      if (waiter.demand !== demand || waiter.deadline >= Math.max(opensAt, now)) break;
      this.#deny(waiter, denial);
    }
    if (this.#waiters.first?.demand !== demand) return 0;
    this.#judge(refusal);
    const key = this.#keys[part];
    if (key !== this.#refusedBy) this.#refusedBy?.remove(this, 0);
    this.#refusedBy = key;
    key.refused.add(this);
    if (key.refused.first !== this) return Infinity;
    const ms = Math.max(1, opensAt + this.#fairness.delay - now);
    return claims ? Math.min(ms, CLAIM_RENEWAL_MS) : ms;
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult | undefined} admission It says how many queues can follow at once.
   */
  #endRefusal({ calls }, admission) {
    const key = this.#refusedBy;
    this.#refusal = this.#refusedBy = undefined;
    if (!key) return;
    const part = this.#keys.indexOf(key);
    const units = admission ? this.#waiting.remainingIn(admission, part) : 0;
    key.remove(this, Math.min(MOST_ASKING, Math.floor(units / calls[part].amount)));
  }

  /**
   * Denies those that can't be reached in time, and gives the others a timer.
   *
   * @param {Refusal} refusal
   */
  #judge({ denial, opensAt }) {
    this.#waiters.judgeNew((waiter, laterMs) => {
      if (opensAt + laterMs > waiter.deadline) return this.#deny(waiter, denial, laterMs);
      // A slot that opens at the very deadline is still in time.
      const ms = waiter.deadline + 1 - this.#clock.now();
      waiter.cancelTimer = this.#clock.after(() => this.#onDeadline(waiter, denial), ms);
    });
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult} denial An earlier one, in case the queue is moving.
   */
  #onDeadline(waiter, denial) {
    waiter.deadline = -Infinity;
    if (waiter === this.#waiters.first) this.wake();
    else if (!this.#asking.has(waiter)) this.#deny(waiter, this.#refusal?.denial ?? denial);
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult} denial The front's.
   */
  #deny(waiter, denial, laterMs = 0) {
    if (!this.#waiters.has(waiter)) return;
    const own = { ...denial };
    if (denial.limits) own.limits = denial.limits.map((quota) => ({ ...quota }));
    Call.behind(denial)?.linkFrom(own);
    holdBack(own, denial.resetTime + laterMs);
    this.#finish(waiter, own);
  }

  /**
   * @param {Waiter} waiter
   * @param {RateLimitResult | Promise<never>} outcome
   */
  #finish(waiter, outcome) {
    this.#waiters.delete(waiter);
    this.#waiting.finish(waiter, outcome);
    const next = this.#waiters.first;
    if (!next || next.demand !== this.#refusal?.demand) this.wake();
  }

  /** @param {number} ms */
  async #sleep(ms) {
    if (ms === 0 || this.#waiters.size === 0) return;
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

/**
 * Makes a result a denial that lasts at least until `resetTime`, since others are ahead of its call.
 *
 * @param {RateLimitResult} result
 * @param {number} resetTime
 */
function holdBack(result, resetTime) {
  if ('blockedUntil' in result) delete result.blockedUntil;
  if (!result.allowed && result.resetTime >= resetTime) return;
  const binding = result.limits?.find(
    (quota) => quota.resetTime === result.resetTime && quota.limit === result.limit,
  );
  if (binding) binding.resetTime = resetTime;
  Object.assign(result, { allowed: false, resetTime });
}

module.exports = { WaiterQueue };
