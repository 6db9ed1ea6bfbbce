'use strict';

// How an identifier's waiters share its key with other processes, which they can't see.
//
// Every process wakes at the same resetTime, and the quickest would always win. So each waits a
// little longer, and halves that for each slot that it has lost since it last won. And the winner
// could take every slot that is open. So on a full key it takes a few, and pauses.

const LONGEST_DELAY_MS = 20;
const DELAY_PER_WINDOW = 0.02;
const GOES_PER_WINDOW = 16;
const LOSSES_BEFORE_CLAIM = 3;

class Fairness {
  #losses = 1;
  /** The key counts as full until a window after it last had no room. */
  #fullUntil = -Infinity;
  /** The fraction of the limit that was won since the last pause. */
  #won = 0;
  #pausedUntil = -Infinity;
  #clock;
  #windowMs;
  #longestDelay;

  /**
   * @param {import('./clocks').Clock} clock
   * @param {number} windowMs The shortest.
   */
  constructor(clock, windowMs) {
    this.#clock = clock;
    this.#windowMs = windowMs;
    // No other process can reach memory://.
    this.#longestDelay = clock.isStoreClock
      ? 0
      : Math.min(LONGEST_DELAY_MS, DELAY_PER_WINDOW * windowMs);
  }

  get isKeyFull() {
    return this.#longestDelay > 0 && this.#clock.now() < this.#fullUntil;
  }

  /** How long after its slot opens to ask for it. */
  get delay() {
    return this.#longestDelay * 0.5 ** this.#losses * (1 - Math.random() / 4);
  }

  /**
   * A cost above 1 that keeps losing to smaller ones claims the key.
   *
   * @param {number} cost
   */
  claims(cost) {
    return cost > 1 && this.#losses >= LOSSES_BEFORE_CLAIM;
  }

  /**
   * The most units to ask for at once.
   *
   * @param {number} limit
   */
  mostOf(limit) {
    return this.isKeyFull ? limit / GOES_PER_WINDOW : Infinity;
  }

  /**
   * @param {number} opensAt
   * @param {boolean} lostSlot Whether the slot that it waited for was taken.
   */
  onDenial(opensAt, lostSlot) {
    this.#fullUntil = opensAt + this.#windowMs;
    if (lostSlot) this.#losses++;
  }

  /** @param {number} fraction Of the limit. */
  onAdmission(fraction) {
    this.#losses = 0;
    this.#won += fraction;
    if (this.#won < 0.5 / GOES_PER_WINDOW || !this.isKeyFull) return;
    this.#won = 0;
    this.#pausedUntil = this.#clock.now() + this.#longestDelay / 2;
  }

  /** Until when to leave the key to others. Each pause is given once. */
  takePause() {
    const until = this.#pausedUntil;
    this.#pausedUntil = -Infinity;
    return until;
  }
}

module.exports = { Fairness };
