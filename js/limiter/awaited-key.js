'use strict';

// A key that queues are waiting on. Of those that it has refused only the first has a timer, so
// that the users of one tenant don't all ask for its next slot.

const { OrderedSet } = require('./ordered-set');

/** @import { WaiterQueue } from './waiter-queue' */

class AwaitedKey {
  /** How many queues need it. */
  queues = 0;
  /** How often this process has made room in it. */
  releases = 0;
  /** @type {OrderedSet<WaiterQueue>} */
  refused = new OrderedSet();

  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** It may have room sooner than it said. */
  onRelease() {
    this.releases++;
    this.refused.first?.wake();
  }

  /**
   * @param {WaiterQueue} queue
   * @param {number} room How many more calls like that queue's are known to fit.
   */
  remove(queue, room) {
    let count = Math.max(room, this.refused.first === queue ? 1 : 0);
    this.refused.delete(queue);
    for (const next of this.refused) {
      if (count-- <= 0) break;
      next.wake();
    }
  }
}

module.exports = { AwaitedKey };
