import api from './index.js';

export const {
  RateLimiter,
  bearerOrIpKey,
  createExpressMiddleware,
  createFastifyHook,
  createRateLimiter,
  ipKey,
  withRateLimit,
} = api;

export default api;
