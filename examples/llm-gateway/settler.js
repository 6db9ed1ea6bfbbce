'use strict';

// Turns the gateway's estimates into real costs, in a process of its own.

const { setTimeout: sleep } = require('node:timers/promises');
const { Redis } = require('ioredis');
const { USAGE_QUEUE, quota, redisUrl } = require('./quota');

const queue = new Redis(redisUrl);

/**
 * @param {string} job
 * @returns {Promise<boolean>} Whether it is done with.
 */
async function settle(job) {
  const { receipt, cost } = JSON.parse(job);
  try {
    await quota.settle(receipt, cost);
    return true;
  } catch (error) {
    const { code, message } = /** @type {NodeJS.ErrnoException} */ (error);
    console.error(message);
    return code === 'ERR_RATE_LIMIT_INVALID_ARGUMENT';
  }
}

async function main() {
  console.log('Settling');
  for (;;) {
    // A job stays queued until it is settled. After a crash it is settled again, which is harmless.
    const job = await queue.blmove(USAGE_QUEUE, USAGE_QUEUE, 'LEFT', 'LEFT', 0);
    if (job && (await settle(job))) await queue.lrem(USAGE_QUEUE, 1, job);
    else await sleep(1000);
  }
}

void main();
