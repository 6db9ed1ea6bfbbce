'use strict';

const { once } = require('node:events');
const { Redis } = require('ioredis');
const { sleep } = require('../support/wait');

/**
 * @typedef {object} Stage
 * @property {import('../support/servers/server').RedisServer} redis
 * @property {{ cut(): void, losesNextReply: boolean }} proxy
 * @property {(below: number) => number} random
 */

/**
 * Each resolves when Redis can be reached again.
 *
 * @type {Record<string, (stage: Stage) => Promise<unknown>>}
 */
const FAULTS = {
  async freeze({ redis, random }) {
    redis.freeze();
    await sleep(100 + random(1400));
    redis.thaw();
  },

  async 'freeze and cut'({ redis, proxy, random }) {
    redis.freeze();
    await sleep(50 + random(500));
    proxy.cut();
    await sleep(random(500));
    redis.thaw();
  },

  async cut({ proxy }) {
    proxy.cut();
  },

  async 'lose replies'({ proxy, random }) {
    for (let lost = 0; lost < 10; lost++) {
      proxy.losesNextReply = true;
      await sleep(5 + random(40));
    }
  },

  'flush scripts': ({ redis }) => redis.admin.script('FLUSH'),

  // It saves first: a Redis that loses its data does forget quotas.
  async restart({ redis, random }) {
    const client = new Redis(redis.url, { retryStrategy: null });
    await Promise.all([
      redis.child && once(redis.child, 'exit'),
      client.shutdown('SAVE').catch(() => {}),
    ]);
    await sleep(random(1000));
    await redis.start();
  },
};

module.exports = { FAULTS };
