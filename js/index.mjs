import api from './index.js';

export const {
  RateLimiter,
  bearerOrIpKey,
  combineLimiters,
  createExpressMiddleware,
  createFastifyHook,
  createRateLimiter,
  ipKey,
  withRateLimit,
} = api;

export default api;
