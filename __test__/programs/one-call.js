'use strict';

// Never disconnects: it must wait for its call, and then exit by itself.

const { createRateLimiter } = require('../..');

createRateLimiter({ redisUrl: process.argv[2], timeoutMs: 2000, onError() {} })
  .limit(process.pid)
  .then(
    ({ remaining }) => remaining,
    ({ code }) => code,
  )
  .then((outcome) => console.log(JSON.stringify(outcome)));
