'use strict';

// Calls on keys that all the workers compete for. Their admissions are checked against the windows.

const { BURST, BURST_MS, CONTESTED, LONG } = require('./plan');
const { sleep } = require('../support/wait');

const KEYS = 3;
const BURST_KEYS = 50;
const BURST_SLICES = 10;
/** The mixed keys change this often, so that there are always sorted sets to convert. */
const MIXED_KEY_MS = 2000;
const MAX_WAIT_MS = 300;

function contests({ product, features, create, storage, recorder, random }) {
  const contested = (prefix, storage, policy = CONTESTED) =>
    create({ ...policy, prefix, storage, fallback: 'memory' });

  function decide(name, limiter, id, options) {
    const key = limiter.buildKey(id);
    const method = name === 'acquire' ? 'acquire' : 'limit';
    return recorder.call(
      name,
      [key],
      () => limiter[method](id, options),
      (result) =>
        result.allowed && recorder.admit(key, options.cost, limiter, result.limits?.[0] ?? result),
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
    limits: [
      { name: 'tight', ...BURST },
      { name: 'loose', windowSize: 2 * BURST.windowSize, maxRequests: 1_000_000 },
    ],
  });

  /** Offers `count` weighted calls over BURST_MS. Resolves, once all have settled, to how long that took. */
  async function burst(name, count) {
    const [start, calls] = [Date.now(), []];
    for (let slice = 1; slice <= BURST_SLICES; slice++) {
      while (calls.length < (count * slice) / BURST_SLICES) {
        const [id, cost] = [`${name}:${calls.length % BURST_KEYS}`, 100 + (calls.length % 97)];
        calls.push(decide('burst', bursting, id, { cost }));
      }
      await sleep(Math.max(0, start + (BURST_MS * slice) / BURST_SLICES - Date.now()));
    }
    const offeredMs = Date.now() - start;
    await Promise.all(calls);
    return offeredMs;
  }

  return { tick: () => steps.forEach((step) => step()), burst };
}

module.exports = { contests };
