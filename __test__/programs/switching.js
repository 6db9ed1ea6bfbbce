'use strict';

// An instance of a fleet that keeps calling while its storage is changed.

const { createRateLimiter } = require('../..');
const { serve } = require('../support/child');
const { sleep } = require('../support/wait');

const [admissions, problems] = [[], []];
let limiter, load;
let [running, denials] = [false, 0];

async function callOn(id, cost) {
  while (running) {
    const result = await limiter.limit(id, { cost }).catch((error) => ({ error }));
    if (result.error) problems.push(result.error.message);
    if (result.allowed) admissions.push({ id, cost, leavesAt: result.resetTime });
    else denials += 1;
    await sleep(result.allowed ? 1 : 5);
  }
}

serve({
  async use(options, ids) {
    const before = limiter;
    [limiter, running] = [createRateLimiter(options), true];
    load ??= Promise.all(ids.flatMap((id) => [1, 1, 3].map((cost) => callOn(id, cost))));
    await before?.disconnect();
  },
  async rest() {
    running = false;
    await load;
    load = undefined;
    return { admissions, denials, problems };
  },
});
