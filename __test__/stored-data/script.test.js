'use strict';

// The script as a program in another language calls it, and under a clock that the test sets.

const { startRedis } = require('../support/servers/server');
const { inTurn, range, useLimiters, useShared } = require('../support/limiters');
const { SCRIPT, loadWithClock } = require('../support/scripts');

/** So far ahead that Redis expires nothing by itself. */
const START = 4_102_444_800_000;

const redis = useShared(startRedis);
const { create } = useLimiters(() => ({ redisUrl: redis.current.url, denyCache: false }));
beforeEach(() => redis.current.admin.flushall());

let ids = 0;
const nextId = () => `5000000000000${String(++ids).padStart(6, '0')}`;

describe('the plain call', () => {
  const FIVE_A_MINUTE = [0, 60_000, 0, 1, 60_000, 5];
  const send = (keys, args) => redis.current.admin.eval(SCRIPT, keys.length, ...keys, ...args);

  test('gives the units that were in use, and then when there is room', async () => {
    const run = await loadWithClock(redis.current.admin);
    const replies = await inTurn(6, (nth) => run(START + nth, ['a'], [...FIVE_A_MINUTE, nextId()]));
    expect(replies).toEqual([
      ...range(5).map((nth) => [START + nth, nth]),
      [START + 5, [[1, 0, START + 5, 0, 5, START + 60_000]]],
    ]);
  });

  test('charges an id once, and answers its repeat with its date', async () => {
    const [run, id] = [await loadWithClock(redis.current.admin), nextId()];
    await run(START, ['a'], [...FIVE_A_MINUTE, id]);
    expect(await run(START + 9, ['a'], [...FIVE_A_MINUTE, id])).toEqual([
      START + 9,
      [[1, 1, START, 0, 0, START + 9]],
    ]);
    expect(await redis.current.admin.zcard('a')).toBe(1);
  });

  test('does nothing from its deadline on', async () => {
    const run = await loadWithClock(redis.current.admin);
    const args = [START, ...FIVE_A_MINUTE.slice(1), nextId()];
    expect([await run(START, ['a'], args), await run(START - 1, ['b'], args)]).toEqual([
      [START],
      [START - 1, 0],
    ]);
    expect(await redis.current.admin.keys('*')).toEqual(['b']);
  });

  test('takes several windows, and starts a block', async () => {
    const run = await loadWithClock(redis.current.admin);
    const take = async (time) =>
      (await run(START + time, ['a'], [0, 9000, 20_000, 2, 1000, 1, 9000, 5, nextId()]))[1];
    expect(await take(0)).toEqual([[1, 1, START, 0, 0, START, 0, START]]);
    expect(await take(1)).toEqual([
      [1, 0, START + 1, START + 20_001, 1, START + 1000, 1, START + 1],
    ]);
    expect((await take(20_000))[0][1]).toBe(0);
    expect((await take(20_001))[0][1]).toBe(1);
  });

  test.each(['retry me', '7', 'peek'])('refuses the id %p, and writes nothing', async (id) => {
    await expect(send(['a'], [...FIVE_A_MINUTE, id])).rejects.toThrow(/19 digits/);
    expect(await redis.current.admin.dbsize()).toBe(0);
  });

  test.each([0, 1000.5])('refuses a window of %p ms', async (length) => {
    const args = [0, length, 0, 1, length, 5, nextId()];
    await expect(send(['a'], args)).rejects.toThrow(/whole number of ms/);
  });

  test('fails only the keys that hold no log', async () => {
    await redis.current.admin.zadd('scores', 12, 'ada');
    const [, ...answers] = await send(['a', 'scores', 'b'], [...FIVE_A_MINUTE, nextId()]);
    expect(answers).toEqual([0, ['error', expect.stringMatching(/^WRONGTYPE/)], 0]);
  });

  test('shares a quota with costs, a refund and an override', async () => {
    const limiter = create({ maxRequests: 200 });
    const take = async () =>
      (await send([limiter.buildKey('a')], [0, 60_000, 0, 1, 60_000, 200, nextId()]))[1];
    for (const round of range(40)) {
      expect(await take()).toBe(4 * round);
      const result = await limiter.limit('a', { cost: 5 });
      expect([result.remaining, await limiter.refund(result, 2)]).toEqual([194 - 4 * round, 2]);
    }
    await limiter.override('a', 160, 60);
    expect(await take()).toEqual([[1, 0, expect.any(Number), 0, 160, expect.any(Number)]]);
  });
});

/** Steps on one key under one window, at times after START. */
async function keyOf(length, limit, blockMs = 0) {
  const run = await loadWithClock(redis.current.admin);
  const header = [0, 'server', 1, 0, blockMs, 1, length, limit, 'default', 100, 7];
  async function send(time, verb, amount, { id = nextId(), since = 0, extra = [] } = {}) {
    const step = [verb, 1, 1, since && START + since, 1, 1, extra.length, id, amount, ...extra];
    return (await run(START + time, ['a'], [...header, ...step]))[1];
  }
  return {
    send,
    async take(time, cost = 1) {
      const answer = await send(time, 'take', cost);
      return typeof answer === 'number' || answer[0][1] === 1;
    },
    used: async (time) => (await send(time, 'peek', 1))[0][4],
    refund: (time, id, at, held, units) =>
      send(time, 'refund', units, { since: time, extra: [id, held, START + at] }),
  };
}

describe('after the clock steps back', () => {
  test.each([1, 3])('a full key opens a window later, at cost %i', async (cost) => {
    const key = await keyOf(1000, 5 * cost);
    await inTurn(5, (nth) => key.take(600_000 + nth, cost));
    expect(await inTurn(3, (nth) => key.take([0, 1000, 1101][nth], cost))).toEqual([
      false,
      false,
      false,
    ]);
    expect(await inTurn(6, () => key.take(1102, cost))).toEqual([
      true,
      true,
      true,
      true,
      true,
      false,
    ]);
    expect(await key.take(2102, cost)).toBe(true);
  });

  test('a key that is not full goes on at its whole rate', async () => {
    const key = await keyOf(1000, 5);
    await inTurn(3, () => key.take(600_000));
    expect((await inTurn(30, (nth) => key.take(250 * nth))).slice(8)).not.toContain(false);
  });
});

test('a key whose two windows are close keeps what the longer one needs', async () => {
  const run = await loadWithClock(redis.current.admin);
  const call = (second, length, limit) =>
    run(START + 1000 * second, ['a'], [0, length, 0, 1, length, limit, nextId()]);
  await inTurn(4, () => call(0, 50_000, 100));
  await call(1, 60_000, 7);
  await inTurn(3, (nth) => call([2, 13, 51][nth], 50_000, 100));
  const [, [[, allowed, , , used]]] = await call(52, 60_000, 7);
  expect({ allowed, used }).toEqual({ allowed: 0, used: 8 });
});

describe('a lease', () => {
  test.each([1, 40])('of %i counts until a window after its end', async (cost) => {
    const [key, id] = [await keyOf(1000, 50), nextId()];
    for (const time of [0, 5]) {
      const answer = await key.send(time, 'lease', cost, { id, extra: [100] });
      expect(answer).toEqual([[1, 1, START + 100, 0, 0, START + time]]);
    }
    expect([await key.used(1099), await key.used(1100)]).toEqual([cost, 0]);
    expect(await redis.current.admin.pttl('a')).toBeGreaterThan(START + 1099 - Date.now());
  });

  test('gives its unused units back, and its denial starts no block', async () => {
    const [key, id] = [await keyOf(1000, 50, 5000), nextId()];
    await key.send(0, 'lease', 40, { id, extra: [100] });
    expect((await key.send(1, 'lease', 11, { extra: [100] }))[0].slice(1, 4)).toEqual([
      0,
      START + 1,
      0,
    ]);
    expect([await key.refund(100, id, 100, 40, 30), await key.used(100)]).toEqual([1, 10]);
  });
});

test.each([1, 300])(
  'the refund of a lost admission takes nothing, after %i others',
  async (others) => {
    const key = await keyOf(60_000, 1000 + others);
    await inTurn(others, (nth) => key.take(nth));
    await key.take(401, 1000);
    expect([await key.refund(402, nextId(), 400, 1000, 1000), await key.used(402)]).toEqual([
      0,
      1000 + others,
    ]);
  },
);

test('a copy of a charge is known for as long as it could be made, however late it comes', async () => {
  const [minute, hour] = [60_000, 3_600_000];
  const [key, first] = [await keyOf(hour, 100), nextId()];
  const usedAfter = async (time, options) => (await key.send(time, 'charge', 7, options))[0][4];
  expect(await usedAfter(1, { id: first, since: 1 })).toBe(7);
  expect(await usedAfter(9 * minute, { id: first, since: 1 })).toBe(7);
  expect(await usedAfter(9 * minute, { since: 1 })).toBe(14);
  expect(await usedAfter(hour + 1, { id: first, since: 1 })).toBe(7);
});
