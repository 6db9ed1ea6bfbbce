'use strict';

// A worker that takes slots as fast as it may, on a machine whose clock is wrong.

const { createRateLimiter } = require('../..');
const { serve } = require('../support/child');

const { now } = Date;
let limiter;

serve({
  async open(options, clockErrorMs) {
    await limiter?.disconnect();
    Date.now = () => now() + clockErrorMs;
    limiter = createRateLimiter(options);
    await limiter.ready();
  },

  /** Keeps `depth` calls waiting until `end`, and returns their admissions' resetTimes. */
  async work(end, depth, cost) {
    const [signal, times] = [AbortSignal.timeout(end - now()), []];
    const loop = async () => {
      try {
        for (;;) times.push((await limiter.acquire('shared', { cost, signal })).resetTime);
      } catch (error) {
        if (error !== signal.reason) throw error;
      }
    };
    await Promise.all(Array.from({ length: depth }, loop));
    return times;
  },
});
