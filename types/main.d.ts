// The main entry point: the API, and `rateLimit` on the frameworks' requests. They are apart so that
// the stores can use the API's types and leave express-rate-limit's own `rateLimit` alone.

import type { RateLimitResult } from '../index.js';

export * from '../index.js';

declare global {
  namespace Express {
    interface Request {
      /** The result of the last rate limiter that the request met. */
      rateLimit?: RateLimitResult;
    }
  }
}

declare module 'fastify' {
  interface FastifyRequest {
    /** The result of the last rate limiter that the request met. */
    rateLimit?: RateLimitResult;
  }
}
