'use strict';

const { eventually, sleep } = require('./wait');
const { range } = require('./limiters');

/**
 * Calls on every key, over and over, while `disturb` runs and a little longer. Returns each key's
 * outcomes in order: results or errors.
 */
async function underLoad(limiter, keys, disturb) {
  let running = true;
  const answered = new Set();
  const callOn = async (key) => {
    const outcomes = [];
    while (running) {
      const calls = range(2).map(() => limiter.limit(key).catch((error) => error));
      outcomes.push(...(await Promise.all(calls)));
      answered.add(key);
      await sleep(5);
    }
    return outcomes;
  };
  const load = Promise.all(keys.map(callOn));
  try {
    await eventually(() => answered.size === keys.length);
    await sleep(100);
    await disturb();
    await sleep(200);
  } finally {
    running = false;
  }
  return load;
}

/** Every call was allowed and charged once: `remaining` falls by one each time. */
function expectUnbroken(outcomesByKey, limit) {
  for (const outcomes of outcomesByKey) {
    const seen = outcomes.map((outcome) => outcome.remaining ?? outcome.message);
    expect(seen).toEqual(range(outcomes.length).map((index) => limit - 1 - index));
  }
}

module.exports = { expectUnbroken, underLoad };
