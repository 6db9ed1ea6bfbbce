'use strict';

const { invalidOption } = require('../errors');
const { Gate } = require('./gate');

/** @import { RateLimitResult } from '../../index' */

/**
 * @param {unknown} limiter
 * @param {(request: any, ...rest: any[]) => Response | Promise<Response>} handler
 * @param {{ keyGenerator?: unknown }} options
 */
function withRateLimit(limiter, handler, options) {
  const gate = new Gate(limiter, options);
  if (typeof handler !== 'function') throw invalidOption('withRateLimit needs a handler function');
  if (!options?.keyGenerator)
    throw invalidOption('keyGenerator is required: a Request has no address');

  /**
   * @param {RateLimitResult} result
   * @param {unknown} request
   * @param {unknown[]} rest
   * @returns {Promise<Response>}
   */
  async function refuse(result, request, rest) {
    const { handler: onDenial, statusCode: status } = gate.options;
    if (!onDenial)
      return Response.json(await gate.denialBody(request, rest[0], result), { status });
    const next = async (/** @type {unknown} */ error) =>
      error ? Promise.reject(error) : handler(request, ...rest);
    return onDenial(request, rest[0], next, result);
  }

  /**
   * Refunds before it returns, since a serverless host may freeze the process after that.
   *
   * @param {RateLimitResult} result
   * @param {unknown} request
   * @param {unknown[]} rest
   */
  async function admit(result, request, rest) {
    /** @type {Response | undefined} */
    let response;
    try {
      return (response = await handler(request, ...rest));
    } finally {
      if (gate.mayRefund(result))
        await gate.refundIfDue(result, request, response, response?.status ?? 500);
    }
  }

  return async function rateLimitedHandler(
    /** @type {unknown} */ request,
    /** @type {unknown[]} */ ...rest
  ) {
    const result = await gate.decide(request, rest[0]);
    if (!result) return handler(request, ...rest);
    const response = await (gate.refuses(result) ? refuse : admit)(result, request, rest);
    // Upgrades and network errors can't be copied.
    if (!(response?.status >= 200)) return response;
    // A copy, because the headers of a fetched response or a redirect are frozen.
    const copy = new Response(response.body, response);
    gate.setHeaders(copy.headers, result);
    return copy;
  };
}

module.exports = { withRateLimit };
