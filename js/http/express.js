'use strict';

const { Gate } = require('./gate');
const { createMiddleware } = require('./middleware');

/**
 * Asks as little of `req` and `res` as it can, since users' tests pass stand-ins for them.
 *
 * @type {import('./middleware').Framework}
 */
const EXPRESS = {
  rawResponse: (res) => res,
  headersOf: (res) => ({
    get: (name) => res.getHeader?.(name),
    set: (name, value) => res.setHeader(name, value),
  }),
  send: (res, status, body) => res.status(status).json(body),
  appOf: (req) => (req.app?.get && req.headers ? req.app : undefined),
  proxiesTrusted(req) {
    const setting = req.app.get('trust proxy');
    if (setting === true) return 'all';
    return setting ? 'some' : 'none';
  },
  trustSetting: `Express's "trust proxy"`,
};

/**
 * @param {unknown} limiter
 * @param {object} [options]
 */
function createExpressMiddleware(limiter, options) {
  return createMiddleware(new Gate(limiter, options), EXPRESS);
}

module.exports = { createExpressMiddleware };
