'use strict';

// What one worker was told, kept until the main process collects it.

const STORE_FAILURE = /^ERR_RATE_LIMIT_(TIMEOUT|CONNECTION|READ_ONLY|STORE)$/;

const newHistory = () => ({
  admissions: [],
  audits: [],
  failures: [],
  receipts: [],
  errors: [],
  calls: {},
});

class Recorder {
  history = newHistory();
  /** What `onError` was last told, to explain a degraded result. */
  lastError = 'none';
  /** Oldest first. */
  #pending = new Set();

  constructor(way) {
    this.way = way;
  }

  /**
   * Makes one call, and resolves to `{ isDecided, value }` if Redis decided it, or else to `{}`.
   * `onDecided` runs while the call still counts as pending.
   */
  async call(name, keys, make, onDecided) {
    const call = { keys, way: this.way, call: name, from: Date.now() };
    this.#pending.add(call);
    try {
      const value = await make();
      if (value?.degraded) return this.fail(call, `was degraded (last error: ${this.lastError})`);
      this.history.calls[name] = (this.history.calls[name] ?? 0) + 1;
      onDecided?.(value);
      return { isDecided: true, value };
    } catch (error) {
      if (STORE_FAILURE.test(error.code)) return this.fail(call, `failed: ${error.message}`);
      this.history.errors.push(`${name} on ${keys} (${this.way}): ${error.message}`);
      return {};
    } finally {
      this.#pending.delete(call);
    }
  }

  fail(call, how) {
    this.history.failures.push({
      ...call,
      call: `${call.call} ${how}`,
      to: Date.now(),
      clientLateSince: this.clientLateSince?.(),
    });
    return {};
  }

  /** `window` is a result, or one of its `limits`. */
  admit(key, cost, { windowSize, maxRequests: limit }, window) {
    const windowMs = windowSize * 1000;
    this.history.admissions.push({ key, cost, at: window.resetTime - windowMs, windowMs, limit });
  }

  collect() {
    const [oldest] = this.#pending;
    const collected = { ...this.history, oldestPending: oldest?.from ?? Date.now() };
    this.history = newHistory();
    return collected;
  }
}

module.exports = { Recorder };
