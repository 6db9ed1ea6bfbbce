'use strict';

// What to do with a request, whatever the framework.

const { warnIfItFails } = require('../errors');
const { setLegacyHeaders, setRetryAfter, setStandardHeaders } = require('./headers');
const { readHttpOptions } = require('./options');

/** @import { RateLimitResult } from '../../index' */
/** @import { HeaderBag } from './headers' */

/** A failure of the limiter, as against a mistake in how it was called. */
const LIMITER_FAILURE = /^ERR_RATE_LIMIT_(?!INVALID_)/;

/** @param {any} error */
function ignoreLimiterFailure(error) {
  if (!LIMITER_FAILURE.test(error?.code)) throw error;
}

class Gate {
  #limiter;

  /**
   * @param {any} limiter
   * @param {unknown} options
   */
  constructor(limiter, options) {
    this.options = readHttpOptions(limiter, options);
    this.#limiter = limiter;
  }

  /**
   * @param {any} request
   * @param {unknown} context The second argument of users' functions.
   * @returns {Promise<RateLimitResult | undefined>} Nothing if the request isn't counted.
   */
  async decide(request, context) {
    const { skip, keyGenerator, cost, maxRequests, dryRun, attach } = this.options;
    if (skip && (await skip(request, context))) return undefined;
    const key = await keyGenerator(request, context);
    const decision =
      cost || maxRequests
        ? this.#limiter.limit(key, {
            cost: await cost?.(request, context),
            maxRequests: await maxRequests?.(request, context),
          })
        : this.#limiter.limit(key);
    // A limit on trial must not take the route down when Redis is.
    const result = await (dryRun
      ? Promise.resolve(decision).catch(ignoreLimiterFailure)
      : decision);
    if (attach && result) request.rateLimit = result;
    return result;
  }

  /** @param {RateLimitResult} result */
  refuses(result) {
    return !result.allowed && !this.options.dryRun;
  }

  /**
   * @param {HeaderBag} headers
   * @param {RateLimitResult} result
   */
  setHeaders(headers, result) {
    const refused = this.refuses(result);
    if (this.options.legacyHeaders) setLegacyHeaders(headers, result, refused);
    if (this.options.standardHeaders) setStandardHeaders(headers, result, this.#limiter.windowSize);
    if (refused) setRetryAfter(headers, result);
  }

  /**
   * @param {unknown} request
   * @param {unknown} context
   * @param {RateLimitResult} result
   */
  async denialBody(request, context, result) {
    return { message: await this.options.message(request, context, result), ...result };
  }

  /** @param {RateLimitResult} result */
  mayRefund(result) {
    return result.allowed && (this.options.refundSuccesses || this.options.refundFailures);
  }

  /**
   * Never rejects: the response is over, so there is nobody to tell.
   *
   * @param {RateLimitResult} result
   * @param {unknown} request
   * @param {unknown} response Nothing if the handler threw.
   * @param {number} status
   */
  refundIfDue(result, request, response, status) {
    const { wasSuccessful, refundSuccesses, refundFailures } = this.options;
    return warnIfItFails('The refund after a response', async () => {
      const successful =
        wasSuccessful && response ? await wasSuccessful(request, response) : status < 400;
      if (successful ? refundSuccesses : refundFailures) {
        await Promise.resolve(this.#limiter.refund(result)).catch(ignoreLimiterFailure);
      }
    });
  }
}

module.exports = { Gate };
