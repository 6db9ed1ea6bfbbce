'use strict';

const { setTimeout: sleep } = require('node:timers/promises');

/**
 * Tries until `attempt` gives something truthy, and returns that. Errors count as "not yet".
 *
 * @template T
 * @param {() => T | Promise<T>} attempt
 * @returns {Promise<T>}
 */
async function eventually(attempt, limitMs = 30_000) {
  const end = Date.now() + limitMs;
  let cause;
  while (Date.now() < end) {
    try {
      const outcome = await attempt();
      if (outcome) return outcome;
    } catch (error) {
      cause = error;
    }
    await sleep(20);
  }
  throw new Error(`Gave up waiting for ${attempt}`, { cause });
}

module.exports = { eventually, sleep };
