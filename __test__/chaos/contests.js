'use strict';

// Calls on keys that all the workers compete for. Their admissions are checked against the windows.

const { BURST, CONTESTED, LONG } = require('./plan');

const KEYS = 3;
const BURST_KEYS = 50;
const BURST_WINDOWS = 8;
/** The mixed keys change this often, so that there are always sorted sets to convert. */
const MIXED_KEY_MS = 2000;
const MAX_WAIT_MS = 300;

function contests({ product, features, create, storage, recorder, random }) {
  const contested = (prefix, storage, policy = CONTESTED) =>
    create({ ...policy, prefix, storage, fallback: 'memory' });

  function decide(method, limiter, id, options) {
    const key = limiter.buildKey(id);
    return recorder.call(
      method,
      [key],
      () => limiter[method](id, options),
      (result) => result.allowed && recorder.admit(key, options.cost, limiter, result),
    );
  }

  function limitOn(limiter, suffix = '') {
    const id = random(KEYS);
    return decide('limit', limiter, `${id}${suffix}`, { cost: id === 0 ? 1 : 1 + random(4) });
  }

  const sorted = contested('sorted', 'sorted-set');
  const long = contested('long', storage, LONG);
  // Two at once, so that keys meet in a batch in changing order.
  const steps = [
    () => limitOn(sorted),
    () => limitOn(sorted),
    () => decide('limit', long, 'a', { cost: 1 }),
  ];

  if (features.compact) {
    const [compact, mixed] = [contested('compact', 'compact'), contested('mixed', storage)];
    steps.push(
      () => limitOn(compact),
      () => {
        const turn = Date.now() / MIXED_KEY_MS;
        if (storage !== 'compact' || turn % 1 > 0.5) limitOn(mixed, `:${Math.floor(turn)}`);
      },
    );
  }

  if (features.acquire) {
    const waited = contested('waited', storage);
    const options = { cost: 2, maxWaitMs: MAX_WAIT_MS };
    steps.push(() => random(4) === 0 && decide('acquire', waited, 'a', options));
  }

  for (const tag of features.combine ? ['{quota}', 'apart'] : []) {
    const user = contested(`${tag}:user`, 'sorted-set');
    const tenant = contested(`${tag}:tenant`, storage);
    const quota = product.combineLimiters({ user, tenant });
    steps.push(() => {
      if (random(2) === 0) return;
      // The parts stay usable alone, over the same logs.
      if (random(5) === 0) return limitOn(user);
      const ids = { user: random(KEYS), tenant: random(2) };
      const cost = { user: 1 + random(3), tenant: 1 + random(2) };
      const keys = { user: user.buildKey(ids.user), tenant: tenant.buildKey(ids.tenant) };
      const admitAll = ({ allowed, limits }) =>
        allowed &&
        limits.forEach((part) => recorder.admit(keys[part.name], cost[part.name], CONTESTED, part));
      recorder.call('combined', Object.values(keys), () => quota.limit(ids, { cost }), admitAll);
    });
  }

  const bursting = create({
    prefix: 'burst',
    storage,
    fallback: 'allow',
    // The first is the tight one. The others make a call dearer for Redis than for a worker.
    limits: Array.from({ length: BURST_WINDOWS }, (_, index) => ({
      name: `w${index}`,
      windowSize: BURST.windowSize + index,
      maxRequests: BURST.maxRequests * (1 + index),
    })),
  });

  /**
   * Makes `count` weighted calls at once, and resolves to how long it took to make them. They are
   * recorded by key, since noting each would slow the burst down.
   */
  async function burst(name, count) {
    const from = Date.now();
    const costOf = (index) => 100 + ((index * 7) % 97);
    const callOn = (_, number) => {
      const id = `${name}:${number}`;
      const key = bursting.buildKey(id);
      return recorder.call('burst on a key', [key], async () => {
        const calls = Array.from({ length: Math.ceil(count / BURST_KEYS) }, (_, index) =>
          bursting.limit(id, { cost: costOf(number + index) }),
        );
        const results = await Promise.all(calls);
        results.forEach(({ allowed, degraded, limits }, index) => {
          if (allowed && !degraded) recorder.admit(key, costOf(number + index), BURST, limits[0]);
        });
        return results.find(({ degraded }) => degraded);
      });
    };
    const keys = Array.from({ length: BURST_KEYS }, callOn);
    const offeredMs = Date.now() - from;
    await Promise.all(keys);
    return offeredMs;
  }

  return { tick: () => steps.forEach((step) => step()), burst };
}

module.exports = { contests };
