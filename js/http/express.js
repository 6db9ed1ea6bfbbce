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
  proxySetting: {
    name: `Express's "trust proxy"`,
    remedy: "Set it to your proxies' addresses, and have them send X-Forwarded-For.",
    appOf: (req) => (req.app?.get && req.headers ? req.app : undefined),
    trusted(req) {
      const setting = req.app.get('trust proxy');
      if (setting === true) return 'all';
      return setting ? 'some' : 'none';
    },
    usedForwardedAddress: (req) => req.ips?.length > 0,
  },
};

/**
 * @param {unknown} limiter
 * @param {object} [options]
 */
function createExpressMiddleware(limiter, options) {
  return createMiddleware(new Gate(limiter, options), EXPRESS);
}

module.exports = { createExpressMiddleware };
