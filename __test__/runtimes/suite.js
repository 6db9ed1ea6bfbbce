'use strict';

// Runs the behaviour suite in whichever runtime runs this file, and prints the outcome as JSON.
// It uses jest's parts without jest's sandbox, which needs Node and a native addon of its own.

const { expect } = require('expect');
const circus = require('jest-circus');
const { afterAll, afterEach, beforeAll, beforeEach, describe, test } = circus;

Object.assign(globalThis, { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test });
globalThis.jest = require('jest-mock');
circus.getState().testTimeout = 60_000;

const { STORAGES, describeBehaviour } = require('../support/behaviour');
const { byUrl, onIoredis, onNodeRedis } = require('../support/clients');

const [url] = process.argv.slice(2);

describeBehaviour('memory://', () => byUrl('memory://'));
describeBehaviour('a URL', () => byUrl(url), STORAGES);
describeBehaviour('ioredis', () => onIoredis(url));
describeBehaviour('node-redis', () => onNodeRedis(url));
if (globalThis.Bun) {
  describeBehaviour("Bun's RedisClient", () => {
    const redisClient = new globalThis.Bun.RedisClient(url);
    return { options: { redisClient }, stop: () => redisClient.close() };
  });
}

circus.run().then(({ testResults, unhandledErrors }) => {
  const failures = testResults.flatMap(({ testPath, errors }) =>
    errors.map((error) => `${testPath.slice(1).join(' > ')}\n${error}`),
  );
  const { bun, deno, node } = process.versions;
  const runtime = bun ? `Bun ${bun}` : deno ? `Deno ${deno}` : `Node ${node}`;
  console.log(
    JSON.stringify({
      runtime: `${runtime} on ${process.arch}`,
      ran: testResults.filter(({ status }) => status === 'done').length,
      total: testResults.length,
      failures: [...failures, ...unhandledErrors],
    }),
  );
});
