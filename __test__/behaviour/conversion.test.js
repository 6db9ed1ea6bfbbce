'use strict';

// From a sorted set to a compact key.

const { combineLimiters } = require('../..');
const { startRedis } = require('../support/servers/server');
const { startChild } = require('../support/child');
const {
  atOnce,
  coded,
  failureOf,
  inTurn,
  pick,
  range,
  useLimiters,
  useShared,
  useWarnings,
} = require('../support/limiters');
const { commandsDuring } = require('../support/scripts');
const { eventually, sleep } = require('../support/wait');

const redis = useShared(startRedis);
const { create, started } = useLimiters(() => ({ redisUrl: redis.current.url, denyCache: false }));
useWarnings();

function createPair(options) {
  const old = create(options);
  const compact = create({ ...options, prefix: old.prefix, storage: 'compact' });
  return { old, compact, key: old.buildKey('a') };
}

test.each([
  ['an admission', (compact) => compact.limit('a'), 1],
  ['a reservation', (compact) => compact.reserve('a'), 1],
  ['a combined admission', (compact) => combineLimiters({ compact }).limit('a'), 1],
  ['a block', (compact) => compact.block('a', 1).then(() => compact.unblock('a')), 0],
])('%s converts, and keeps every unit and its time', async (_, convert, charge) => {
  const { admin } = redis.current;
  const { old, compact, key } = createPair({ maxRequests: 50 });
  const originals = [70_000, 50_000, 40_000].map((age) => Date.now() - age);
  await admin.zadd(key, ...originals.flatMap((time) => [time, time]));
  const spaced = (call) => sleep(2).then(call);
  const [whole, part, later] = await inTurn(3, () => spaced(() => old.limit('a', { cost: 6 })));
  const [open, settled] = await inTurn(2, () => spaced(() => old.reserve('a', { cost: 5 })));
  await Promise.all([old.refund(whole), old.refund(part, 2), old.settle(settled.receipt, 8)]);
  const waits = async (more) =>
    pick(await atOnce(25, (index) => old.peek('a', { cost: 26 + index - more })), 'resetTime');
  const before = await waits(0);

  await convert(compact);
  expect(await admin.type(key)).toBe('string');
  expect((await old.peek('a')).remaining).toBe(25 - charge);
  expect(await waits(charge)).toEqual(before);
  await Promise.all([compact.settle(settled.receipt, 0), compact.settle(open.receipt, 2)]);
  expect([await old.refund(later), await old.refund(part), await old.refund(whole)]).toEqual([
    6, 4, 0,
  ]);
  expect((await compact.peek('a')).remaining).toBe(38 - charge);
});

test('a block holds until a longer one converts the key, which lasts as long', async () => {
  const { old, compact, key } = createPair();
  const { receipt } = await old.reserve('a', { cost: 4 });
  await old.block('a', 500);
  const denial = await old.limit('a');
  await compact.block('a', 1);
  expect(await compact.limit('a')).toEqual(denial);
  await compact.block('a', 900);
  const { blockedUntil } = await old.peek('a');
  expect(await redis.current.admin.type(key)).toBe('string');
  expect(blockedUntil - Date.now()).toBeGreaterThan(800_000);
  expect((await redis.current.admin.pttl(key)) + Date.now()).toBeGreaterThanOrEqual(blockedUntil);
  await Promise.all([old.settle(receipt, 7), old.unblock('a')]);
  expect((await compact.peek('a')).remaining).toBe(3);
});

test('a long log takes a bounded number of commands, and no unit leaves early', async () => {
  const [length, count, hour] = [3_600_000, 100_000, { windowSize: 3600, maxRequests: 1e6 }];
  const { old, compact, key } = createPair(hour);
  const first = Date.now() - 35 * count;
  const fill = `for n = 0, ARGV[2] - 1 do redis.call('ZADD', KEYS[1], ARGV[1] + 35 * n, n) end`;
  await redis.current.admin.eval(fill, 1, key, first, count);
  await atOnce(300, (index) =>
    old.reserve('a', { cost: 1 + (index % 3) }).then(({ receipt }) => old.settle(receipt, 2)),
  );
  await compact.ready();
  expect(await commandsDuring(redis.current, () => compact.limit('a'))).toBeLessThan(1000);
  expect(await redis.current.admin.strlen(key)).toBeLessThan(4096);
  const left = 1e6 - count - 601;
  expect((await compact.peek('a')).remaining).toBe(left);
  for (const nth of range(40).map((index) => index * 2563)) {
    const { resetTime } = await compact.peek('a', { cost: left + 1 + nth });
    const late = resetTime - (first + 35 * nth + length);
    expect(late).toBeGreaterThanOrEqual(0);
    expect(late).toBeLessThanOrEqual(length / 100);
  }
});

describe.each([
  ['full', 'OUT_OF_MEMORY', ({ admin }, isOn) => admin.config('SET', 'maxmemory', isOn ? 1 : 0)],
  [
    'a replica',
    'READ_ONLY',
    async ({ admin }, isOn) => {
      if (!isOn) return admin.replicaof('NO', 'ONE');
      // A frozen primary never sends its data, so the replica keeps its own.
      const primary = await started(startRedis());
      primary.freeze();
      return admin.replicaof(primary.host, primary.port);
    },
  ],
])('a server that is %s', (_, code, turn) => {
  test('changes no key and loses no history', async () => {
    const server = await started(startRedis());
    // A replica is tried until the timeout. Its refusal is reported if it came in the last quarter.
    const options = { redisUrl: server.url, timeoutMs: 3000 };
    const { old, compact } = createPair(options);
    await Promise.all([old.ready(), compact.ready()]);
    const ids = ['sorted', 'compact'];
    const made = [
      await old.reserve(ids[0], { cost: 4 }),
      await compact.reserve(ids[1], { cost: 4 }),
    ];
    const dump = () =>
      Promise.all([...ids, 'new'].map((id) => server.admin.dumpBuffer(old.buildKey(id))));
    const before = await dump();
    await turn(server, true);
    // Each has a limiter of its own, since one that has failed no longer asks.
    const calls = [
      ...[...ids, 'new'].flatMap((id) => [
        (limiter) => limiter.limit(id),
        (limiter) => combineLimiters({ limiter }).limit(id),
        (limiter) => limiter.reserve(id),
        (limiter) => limiter.block(id, 5),
      ]),
      ...ids.flatMap((id, index) => [
        (limiter) => limiter.settle(made[index].receipt, 1),
        (limiter) => limiter.reset(id),
      ]),
    ];
    const failures = await Promise.all(
      calls.map((call) =>
        failureOf(call(create({ ...options, prefix: old.prefix, storage: 'compact' }))),
      ),
    );
    expect(failures).toEqual(calls.map(() => coded(code)));
    expect(await dump()).toEqual(before);
    await turn(server, false);
    await eventually(() => compact.ready().then(() => true));
    expect(pick(await atOnce(2, (index) => compact.limit(ids[index])), 'remaining')).toEqual([
      5, 5,
    ]);
  });
});

test('a fleet changes to compact storage and back under load, and no window is over', async () => {
  const { admin, url } = redis.current;
  const [ids, length, limit] = [['a', 'b'], 300, 60];
  const options = {
    redisUrl: url,
    prefix: 'fleet',
    windowSize: length / 1000,
    maxRequests: limit,
    timeoutMs: 20_000,
  };
  const fleet = await atOnce(3, () =>
    started(startChild(require.resolve('../programs/switching'))),
  );
  const allAre = (type) =>
    eventually(async () =>
      (await atOnce(2, (index) => admin.type(`fleet:${ids[index]}`))).every(
        (each) => each === type,
      ),
    );
  async function rollOut(storage) {
    for (const instance of fleet) {
      await instance.call('use', { ...options, storage }, ids);
      await sleep(length);
    }
  }
  await rollOut('sorted-set');
  await allAre('zset');
  await rollOut('compact');
  await allAre('string');
  await rollOut('sorted-set');
  // A compact key stays compact until it expires, so the fleet rests for that long.
  await Promise.all(fleet.map((instance) => instance.call('rest')));
  await allAre('none');
  await rollOut('sorted-set');
  await allAre('zset');

  const reports = await Promise.all(fleet.map((instance) => instance.call('rest')));
  expect(pick(reports, 'problems').flat()).toEqual([]);
  expect(pick(reports, 'denials')).not.toContain(0);
  for (const id of ids) {
    const times = pick(reports, 'admissions')
      .flat()
      .flatMap((each) => (each.id === id ? Array(each.cost).fill(each.leavesAt) : []))
      .sort((a, b) => a - b);
    expect(times.length).toBeGreaterThan(3 * limit);
    expect(times.slice(limit).filter((time, index) => time - times[index] < length)).toEqual([]);
  }
});

test('a sorted set with many open receipts is converted once they are fewer', async () => {
  const sorted = create({ maxRequests: 1e6 });
  const compact = create({ prefix: sorted.prefix, maxRequests: 1e6, storage: 'compact' });
  const reservations = await atOnce(201, () => sorted.reserve('a', { cost: 7 }));
  const typeAfterWrite = () =>
    compact.limit('a').then(() => redis.current.admin.type(sorted.buildKey('a')));
  expect(await typeAfterWrite()).toBe('zset');
  await compact.settle(reservations[0].receipt, 1);
  expect(await typeAfterWrite()).toBe('string');
  await Promise.all(reservations.map(({ receipt }) => sorted.settle(receipt, 2)));
  expect((await sorted.peek('a')).remaining).toBe(1e6 - 2 - 1 - 200 * 2);
});
