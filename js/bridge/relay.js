'use strict';

// Carries the engine's commands over the user's client.

const { clearTimeout, setTimeout } = require('node:timers');
const { messageOf } = require('../errors');

/** @import { NativeEngine, SlotRange } from '../../native/binding' */
/** @import { Client } from './clients' */

const SLOT_COUNT = 16384;
const SLOTS_REFRESH_MS = 1000;

class Relay {
  #client;
  #engine;
  #slotsReadAt = -Infinity;

  /**
   * @param {Client} client
   * @param {NativeEngine} engine
   */
  constructor(client, engine) {
    this.#client = client;
    this.#engine = engine;
  }

  forward() {
    for (const { id, words } of this.#engine.takeRequests()) void this.#run(id, words);
  }

  /**
   * @param {number} id
   * @param {string[]} words
   */
  async #run(id, words) {
    try {
      this.#engine.resolveRequest(id, await this.#client.run(words));
    } catch (error) {
      // The error itself stays behind: clients attach the failed command, which may be AUTH.
      this.#engine.rejectRequest(id, messageOf(error));
    }
    if (this.#client.isCluster && performance.now() - this.#slotsReadAt > SLOTS_REFRESH_MS) {
      this.#shareSlots();
    }
  }

  #shareSlots() {
    /** @type {SlotRange[]} */
    const ranges = [];
    for (let slot = 0; slot < SLOT_COUNT; slot++) {
      const node = this.#client.nodeOf(slot) ?? '';
      const range = ranges.at(-1);
      if (range?.node === node) range.last = slot;
      else ranges.push({ first: slot, last: slot, node });
    }
    this.#engine.setSlots(ranges);
    this.#slotsReadAt = performance.now();
  }
}

/**
 * Ends a client that the limiter owns: politely if Redis answers in time.
 *
 * @param {Client} client
 * @param {number} timeoutMs
 */
async function closeClient(client, timeoutMs) {
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  const quit = async () => client.quit();
  const silence = new Promise((_, reject) => (timer = setTimeout(reject, timeoutMs)));
  await Promise.race([quit(), silence])
    .catch(() => client.destroy())
    .catch(() => 'It was closed already.');
  clearTimeout(timer);
}

module.exports = { Relay, closeClient };
