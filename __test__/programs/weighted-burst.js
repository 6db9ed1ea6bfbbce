'use strict';

// One instance of a fleet, which sends 10,000 weighted calls at once when it is told to.

const { createRateLimiter } = require('../..');
const { serve } = require('../support/child');
const { eventually } = require('../support/wait');

const KEYS = 50;

let limiter;

async function connect(options) {
  limiter = createRateLimiter({ ...options, onError() {} });
  await eventually(async () => !(await limiter.peek('warm')).degraded);
}

async function burst() {
  const units = Array(KEYS).fill(0);
  const before = limiter.stats().degraded;
  await Promise.all(
    Array.from({ length: 10_000 }, async (_, index) => {
      const [key, cost] = [index % KEYS, 100 + (index % 97)];
      if ((await limiter.limit(key, { cost })).allowed) units[key] += cost;
    }),
  );
  return { units, degraded: limiter.stats().degraded - before };
}

serve({ connect, burst });
