'use strict';

// Carries the engine's commands over the user's client.

const { clearInterval, clearTimeout, setInterval, setTimeout } = require('node:timers');
const { messageOf } = require('../errors');
const { getHost } = require('./host');
const { NativeClient } = require('./native');

/** @import { SlotRange } from '../../native/binding' */
/** @import { Client } from './clients' */

const SLOT_COUNT = 16384;
const SLOTS_REFRESH_MS = 1000;
const WATCH_MS = 200;

/** @type {WeakMap<object, Relay>} */
const relays = new WeakMap();

/**
 * Listening to the client would change it, so this looks at it now and then.
 *
 * @param {WeakRef<Relay>} weakRelay
 */
function watch(weakRelay) {
  const timer = setInterval(() => {
    const relay = weakRelay.deref();
    if (relay) relay.noteReadiness();
    else clearInterval(timer);
  }, WATCH_MS).unref();
}

class Relay {
  #client;
  #slotsReadAt = -Infinity;
  #wasReady;

  /**
   * The limiters on one client share one.
   *
   * @param {object} redisClient
   * @param {Client} client
   */
  static for(redisClient, client) {
    const relay = relays.get(redisClient) ?? new Relay(client);
    relays.set(redisClient, relay);
    return relay;
  }

  /** @param {Client} client */
  constructor(client) {
    this.#client = client;
    this.#wasReady = client.isReady();
    this.native = new NativeClient(getHost(), client);
    if (client.isCluster && this.#wasReady) this.#shareSlots();
    watch(new WeakRef(this));
  }

  noteReadiness() {
    if (this.#client.isReady() === this.#wasReady) return;
    this.#wasReady = !this.#wasReady;
    this.native.check();
  }

  forward() {
    for (const { id, words } of this.native.takeRequests()) void this.#run(id, words);
  }

  /**
   * @param {number} id
   * @param {string[]} words
   */
  async #run(id, words) {
    try {
      const reply = await this.#client.run(words);
      // Noticed later, it would put in doubt what the limiters have found out since.
      if (!this.#wasReady) this.noteReadiness();
      this.native.resolveRequest(id, reply);
    } catch (error) {
      // The error itself stays behind: clients attach the failed command, which may be AUTH.
      this.native.rejectRequest(id, messageOf(error));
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
    this.native.setSlots(ranges);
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
