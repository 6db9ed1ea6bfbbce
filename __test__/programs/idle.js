'use strict';

// Makes a limiter, never calls or closes it, and prints the state that it comes to.

const { createRateLimiter } = require('../..');
const { eventually } = require('../support/wait');

const limiter = createRateLimiter({ redisUrl: process.argv[2], onError() {} });
eventually(() => limiter.stats().state !== 'connecting', 10_000).then(() =>
  console.log(JSON.stringify(limiter.stats().state)),
);
