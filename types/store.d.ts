import type { RateLimiterOptions } from '../index.js';

/** The limiter's options, but for the limits, which the library that uses the store gives. */
export type StoreOptions = Omit<
  RateLimiterOptions,
  'windowSize' | 'maxRequests' | 'limits' | 'blockDuration' | 'name'
>;
