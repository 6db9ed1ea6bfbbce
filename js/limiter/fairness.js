'use strict';

// How a queue shares a key with other processes, which it knows only by the slots that it loses.
//
// Every process wakes at the same resetTime, and the quickest would always win. So each waits a
// little longer, and halves that for each slot that it has lost since it last won.

const LONGEST_DELAY_MS = 20;
const DELAY_PER_WINDOW = 0.02;
/** Where others want the slots too, a window's are taken in this many goes, with pauses between. */
const GOES_PER_WINDOW = 16;
const LOSSES_BEFORE_CLAIM = 3;

class Fairness {
  #losses = 1;
  #isContended = false;
  /** The part of the limit that was won since the last pause. */
  #won = 0;
  #longestDelay;

  /** @param {number} windowMs The shortest window, or 0 if no other process can have the key. */
  constructor(windowMs) {
    this.#longestDelay = Math.min(LONGEST_DELAY_MS, DELAY_PER_WINDOW * windowMs);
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
    return this.#isContended ? limit / GOES_PER_WINDOW : Infinity;
  }

  lose() {
    this.#isContended = this.#longestDelay > 0;
    this.#losses++;
  }

  /**
   * @param {number} fraction Of the limit.
   * @returns {number} How long to leave the key to others.
   */
  win(fraction) {
    this.#losses = 0;
    this.#won += fraction;
    if (!this.#isContended || this.#won < 0.5 / GOES_PER_WINDOW) return 0;
    this.#won = 0;
    return this.#longestDelay / 2;
  }
}

module.exports = { Fairness };
