'use strict';

const { bearerOrIpKey, ipKey } = require('./http/client-key');
const { createExpressMiddleware } = require('./http/express');
const { createFastifyHook } = require('./http/fastify');
const { withRateLimit } = require('./http/fetch');
const { combineLimiters } = require('./limiter/combined');
const { RateLimiter, createRateLimiter } = require('./limiter/limiter');

module.exports = {
  RateLimiter,
  bearerOrIpKey,
  combineLimiters,
  createExpressMiddleware,
  createFastifyHook,
  createRateLimiter,
  ipKey,
  withRateLimit,
};
