'use strict';

const { startRedis } = require('../support/servers/server');
const fixture = require('../fixtures/format-1.json');
const { atOnce, inTurn, useLimiters, useShared } = require('../support/limiters');

const redis = useShared(startRedis);
const { create } = useLimiters(() => ({ redisUrl: redis.current.url, maxRequests: 100 }));

async function stored(limiter, id) {
  const flat = await redis.current.admin.zrange(limiter.buildKey(id), 0, -1, 'WITHSCORES');
  return flat.flatMap((member, index) => (index % 2 ? [] : [[member, Number(flat[index + 1])]]));
}

describe('format 1 is read', () => {
  async function load(name) {
    const [limiter, now] = [create(), Date.now()];
    const entries = fixture[name].flatMap(([member, base, offset]) => [
      base + now + offset,
      member,
    ]);
    await redis.current.admin
      .multi()
      .zadd(limiter.buildKey('a'), ...entries)
      .pexpire(limiter.buildKey('a'), 90_001)
      .exec();
    const waitFor = async (cost) => (await limiter.peek('a', { cost })).resetTime - now;
    return { limiter, waitFor };
  }

  test("a plain log, with an entry of the original's", async () => {
    const { limiter, waitFor } = await load('plain');
    expect([await waitFor(98), await waitFor(99), await waitFor(100)]).toEqual([
      10_000, 20_000, 30_000,
    ]);
    expect((await limiter.limit('a')).remaining).toBe(96);
  });

  // Live: costs of 10, 1, 20 (refunded whole), 30 (8 refunded) and 40.
  test('a ledger, with refunds and a total that has wrapped', async () => {
    const { limiter, waitFor } = await load('weighted');
    expect([await waitFor(37), await waitFor(38), await waitFor(39), await waitFor(61)]).toEqual([
      10_000, 15_000, 30_000, 40_000,
    ]);
    const result = await limiter.limit('a', { cost: 7 });
    expect([
      result.remaining,
      await limiter.refund(result, 2),
      (await limiter.limit('a')).remaining,
    ]).toEqual([20, 2, 21]);
  });

  test('a block', async () => {
    expect(await (await load('blocked')).waitFor(1)).toBe(90_000);
  });
});

describe('format 1 is written', () => {
  const MEMBER = expect.stringMatching(/^\d{19}$/);

  test('a request of cost 1 is one member, scored with its time, in one key that expires', async () => {
    const limiter = create({ maxRequests: 1000 });
    const results = await atOnce(300, () => limiter.limit('a'));
    expect(await stored(limiter, 'a')).toEqual(
      results.map(({ resetTime }) => [MEMBER, resetTime - 60_000]),
    );
    expect(await redis.current.admin.keys(`*${limiter.prefix}*`)).toEqual([limiter.buildKey('a')]);
    const left = await redis.current.admin.pttl(limiter.buildKey('a'));
    expect(left + Date.now() + 1).toBeGreaterThanOrEqual(results[299].resetTime);
    expect(left).toBeLessThanOrEqual(61_005);
  });

  test('a cost, a refund and a block', async () => {
    const limiter = create({ blockDuration: 5 });
    const result = await limiter.limit('a', { cost: 70 });
    await limiter.refund(result, 10);
    const at = result.resetTime - 60_000;
    await limiter.limit('a', { cost: 41 });
    const entries = await stored(limiter, 'a');
    expect(entries).toEqual([
      [MEMBER, at],
      ['block', expect.closeTo(1e15 + at + 5000, -4)],
      [`000000000001:59:69:10:1:${entries[0][0]}`, 2e15 + at],
    ]);
  });

  test('a cost of 1,000,000 takes under 400 bytes, and 100 entries at most 2,600', async () => {
    const limiter = create({ maxRequests: 1e7, prefix: 'size' });
    await Promise.all([
      limiter.limit('dear', { cost: 1e6 }),
      inTurn(100, () => limiter.limit('hundred')),
    ]);
    const bytesOf = (id) => redis.current.admin.memory('USAGE', limiter.buildKey(id));
    expect(await bytesOf('dear')).toBeLessThan(400);
    expect(await bytesOf('hundred')).toBeLessThanOrEqual(2600);
  });

  test('refunded admissions do not pile up', async () => {
    const limiter = create();
    await limiter.limit('a', { cost: 5 });
    await inTurn(200, async () => limiter.refund(await limiter.limit('a', { cost: 5 })));
    expect((await stored(limiter, 'a')).length).toBeLessThan(25);
    expect((await limiter.peek('a')).remaining).toBe(95);
  });
});
