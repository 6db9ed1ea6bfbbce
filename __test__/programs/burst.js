'use strict';

// Makes many calls at once, at a given moment, with its own clock set ahead.

const { createRateLimiter } = require('../..');
const { sleep } = require('../support/wait');

async function main({ options, calls, startAt = 0, clockAheadMs = 0 }) {
  const limiter = createRateLimiter(options);
  await limiter.peek('shared');
  await sleep(Math.max(0, startAt - Date.now()));
  const now = Date.now;
  Date.now = () => now() + clockAheadMs;
  const results = await Promise.all(Array.from({ length: calls }, () => limiter.limit('shared')));
  console.log(
    JSON.stringify(results.filter(({ allowed }) => allowed).map(({ remaining }) => remaining)),
  );
}

main(JSON.parse(process.argv[2]));
