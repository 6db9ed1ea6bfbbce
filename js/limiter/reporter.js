'use strict';

// Tells a limiter's owner what happens: errors, warnings and diagnostics channels.

const { channel } = require('node:diagnostics_channel');
const { codedError, warn, warnIfItFails } = require('../errors');

/** @import { DecisionMessage, ErrorCode, OutageMessage, RateLimitResult, RateLimiter } from '../../index' */
/** @import { News, Problem } from '../../native/binding' */
/** @import { Settings } from '../options/settings' */

const decisions = channel('redis-sliding-window-limiter-rs:decision');
const outages = channel('redis-sliding-window-limiter-rs:outage');

class Reporter {
  #limiter;
  #settings;
  #isDown = false;

  /**
   * @param {RateLimiter} limiter
   * @param {Settings} settings
   */
  constructor(limiter, settings) {
    this.#limiter = limiter;
    this.#settings = settings;
  }

  /** @param {Problem} problem */
  errorFor({ code, summary, cause }) {
    const unexplained = !cause && code === 'ERR_RATE_LIMIT_TIMEOUT';
    const detail =
      unexplained && this.#settings.client?.isReady() === false
        ? 'redisClient is not connected'
        : cause;
    const message = detail ? `${summary}: ${detail}` : summary;
    return codedError(/** @type {ErrorCode} */ (code), message, new Error(detail ?? summary));
  }

  /**
   * @param {Promise<RateLimitResult>} decision
   * @param {string} identifier
   * @param {number} cost
   */
  observe(decision, identifier, cost) {
    return decisions.hasSubscribers ? this.#publish(decision, identifier, cost) : decision;
  }

  /** @param {News} news */
  report({ failure, fresh, recovered, evictionPolicy }) {
    if (failure) this.#reportFailure(this.errorFor(failure), fresh);
    if (recovered) this.#publishState({ limiter: this.#limiter, state: 'ready' });
    if (evictionPolicy) {
      warn(
        'EVICTION',
        `Redis has maxmemory-policy ${evictionPolicy}. When it is full it will evict keys, and ` +
          'forget what those clients have used. Set it to noeviction for exact limits.',
      );
    }
  }

  /**
   * @param {import('../../index').RateLimitError} error
   * @param {boolean} fresh
   */
  #reportFailure(error, fresh) {
    const { onError, fallback } = this.#settings;
    if (!this.#isDown) this.#publishState({ limiter: this.#limiter, state: 'down', error });
    if (onError) void warnIfItFails('onError', () => onError(error));
    else if (fresh)
      warn('STORE_DOWN', `${error.message}. Until it is back, the fallback is "${fallback}".`);
  }

  /** @param {OutageMessage} message */
  #publishState(message) {
    this.#isDown = message.state === 'down';
    outages.publish(message);
  }

  /**
   * @param {Promise<RateLimitResult>} decision
   * @param {string} identifier
   * @param {number} cost
   */
  async #publish(decision, identifier, cost) {
    const start = performance.now();
    const result = await decision;
    /** @type {DecisionMessage} */
    const message = {
      limiter: this.#limiter,
      identifier,
      cost,
      result,
      durationMs: performance.now() - start,
    };
    decisions.publish(message);
    return result;
  }
}

module.exports = { Reporter };
