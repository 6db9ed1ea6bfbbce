'use strict';

// The flow of a (request, response, next) middleware, which Express and Fastify share.

const { warn } = require('../errors');

/** @import { ServerResponse } from 'node:http' */
/** @import { Gate } from './gate' */
/** @import { HeaderBag } from './headers' */

/**
 * @typedef {object} Framework
 * @property {(response: any) => ServerResponse} rawResponse
 * @property {(response: any) => HeaderBag} headersOf
 * @property {(response: any, status: number, body: object) => unknown} send
 * @property {(request: any) => object | undefined} appOf
 * @property {(request: any) => 'none' | 'some' | 'all'} proxiesTrusted
 * @property {string} trustSetting
 */

const FORWARDING_HEADERS = ['x-forwarded-for', 'forwarded', 'x-real-ip'];

/** @type {WeakSet<object>} */
const checkedApps = new WeakSet();

/**
 * @param {Framework} framework
 * @param {any} request
 */
function checkProxyTrust({ appOf, proxiesTrusted, trustSetting }, request) {
  const app = appOf(request);
  if (!app || checkedApps.has(app)) return;
  const trusted = proxiesTrusted(request);
  if (trusted === 'none' && !FORWARDING_HEADERS.some((name) => request.headers[name])) return;
  checkedApps.add(app);
  if (trusted === 'some') return;
  const problem =
    trusted === 'all'
      ? `${trustSetting} is true, so a client can choose its own address and dodge the limit.`
      : `A request has a forwarded address but ${trustSetting} is off, so all clients behind a proxy share one limit.`;
  warn('TRUST_PROXY', `${problem} Set it to your proxies' addresses.`);
}

/**
 * A client that hangs up before there is a response keeps its charge: hanging up must not be a way
 * to have work done for free.
 *
 * @param {ServerResponse} raw
 * @param {() => void} callback
 */
function whenAnswered(raw, callback) {
  const onEnd = () => {
    raw.off('finish', onEnd).off('close', onEnd);
    if (raw.headersSent) callback();
  };
  raw.on('finish', onEnd).on('close', onEnd);
}

/**
 * @param {Gate} gate
 * @param {Framework} framework
 */
function createMiddleware(gate, framework) {
  const { keysByAddress, handler, statusCode } = gate.options;

  /**
   * @param {any} request
   * @param {any} response
   * @param {(error?: any) => void} next
   */
  return async function rateLimitMiddleware(request, response, next) {
    try {
      if (keysByAddress) checkProxyTrust(framework, request);
      const result = await gate.decide(request, response);
      const raw = framework.rawResponse(response);
      // A timeout middleware, say, may have answered meanwhile.
      if (result && !raw.headersSent) gate.setHeaders(framework.headersOf(response), result);
      if (result && gate.refuses(result)) {
        if (raw.headersSent) return;
        if (handler) return void (await handler(request, response, next, result));
        const body = await gate.denialBody(request, response, result);
        if (!raw.headersSent) framework.send(response, statusCode, body);
        return;
      }
      if (result && gate.mayRefund(result)) {
        whenAnswered(raw, () => gate.refundIfDue(result, request, response, raw.statusCode));
      }
    } catch (error) {
      // To next(), nothing means "carry on", and so does the string 'route'.
      return next(
        error && typeof error === 'object' ? error : new Error(String(error), { cause: error }),
      );
    }
    next();
  };
}

module.exports = { createMiddleware };
