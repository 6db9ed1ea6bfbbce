import type { StoreOptions } from './store.js';

export type { StoreOptions };

/** For the `storage` of `@nestjs/throttler` 6. */
export class SlidingWindowThrottlerStorage {
  constructor(options: StoreOptions);

  /** Takes milliseconds and gives seconds, as the throttler expects. */
  increment(
    key: string,
    ttl: number,
    limit: number,
    blockDuration: number,
    throttlerName: string,
  ): Promise<{
    totalHits: number;
    timeToExpire: number;
    isBlocked: boolean;
    timeToBlockExpire: number;
  }>;
  /** Closes what the storage opened. Nest calls it. */
  onApplicationShutdown(): Promise<void>;
}
