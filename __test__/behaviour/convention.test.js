'use strict';

// A client in another language, written against the first release's script.

const { startRedis } = require('../support/servers/server');
const { range, useLimiters, useShared } = require('../support/limiters');
const { seeded } = require('../support/random');
const { SCRIPTS, loadWithClock } = require('../support/scripts');

const redis = useShared(startRedis);
const { create } = useLimiters(() => ({ redisUrl: redis.current.url, denyCache: false }));

/** One entry for each call. Either script may shorten a `take`'s answer or split its verdicts. */
function spelledOut(answer, { verb, cost, calls }, now) {
  if (cost === undefined) return answer;
  const isShort = typeof answer === 'number' && verb !== 'share' && verb !== 'peek';
  const verdicts = isShort ? [[calls, 1, now, 0, answer, now]] : answer;
  if (!Array.isArray(verdicts[0])) return { unexpected: answer };
  return verdicts.flatMap(([count, allowed, at, blockedUntil, ...windows]) =>
    range(count).map((nth) => [
      allowed,
      at,
      blockedUntil,
      ...windows.map((field, index) =>
        index % 2 || !allowed ? field : Number(field) + nth * cost,
      ),
    ]),
  );
}

function planner(seed, verbs) {
  const { below, bytes, oneOf } = seeded(seed);
  const limit = oneOf([5, 12, 40, 2000, 2e15]);
  const windows = oneOf([
    [[1000, limit]],
    [[3000, limit]],
    [
      [400, limit],
      [3000, 2 * limit],
    ],
  ]);
  const header = [
    oneOf([0, 0, 500]) + windows.at(-1)[0],
    oneOf([0, 0, 700]),
    windows.length,
    ...windows.flat(),
  ];
  const taken = [];
  let serial = 0;
  const number = () => `${2e12 + below(7e12)}${100_000 + below(800_000)}`;
  const anyMember = () =>
    oneOf([
      number,
      number,
      () => `${++serial}`,
      () => `m${++serial}`,
      () => bytes(16).toString('hex'),
      () => `${number().slice(0, 13)}-${10_000 + ++serial}`,
      () => `rq:é ${++serial}`,
    ])();

  function step() {
    const [verb, key] = [oneOf(verbs), oneOf(['a', 'b', 'c'])];
    const cost = oneOf([1, 1, 3, Math.floor(limit / 4), limit + 1]);
    const limits = windows.map(([, own]) => oneOf([own, own, own, own - 2, 0]));
    if (verb === 'reset' || verb === 'probe') return { verb, key, args: [verb] };
    if (verb === 'peek') return { verb, key, cost, calls: 1, args: [verb, cost, ...limits] };
    if (verb === 'refund') {
      const { key: its, member } = taken.at(-1 - below(6)) ?? { key, member: number() };
      return { verb, key: its, args: [verb, member, oneOf([0, 0, 1, 2, limit])] };
    }
    const calls = verb === 'member' ? 1 : oneOf([1, 1, 2, 6]);
    const member = calls === 1 ? anyMember() : number();
    taken.push({ key, member });
    if (verb === 'member') return { verb, key, cost: 1, calls, args: [member] };
    const name = verb === 'share' && limits.every((each) => each > 1000) ? verb : 'take';
    return { verb: name, key, cost, calls, args: [name, cost, ...limits, calls, member] };
  }

  return function batch() {
    const steps = range(1 + below(4)).map(step);
    const args = [...header, ...steps.flatMap((each) => each.args)];
    // The steps run out.
    if (below(4) === 0) steps.push(...['d', 'e'].map((key) => ({ ...steps.at(-1), key })));
    return { steps, args, wait: oneOf([0, 1, 30, 200, 400, 1000]), fate: below(12) };
  };
}

const VERBS = ['member', 'member', 'take', 'take', 'take', 'peek', 'peek', 'probe'];

// Below 100 admissions, compact storage is exact too.
describe.each([
  ['sorted-set', [...VERBS, ...VERBS, 'share', 'share', 'reset', 'refund', 'refund', 'refund']],
  ['compact', [...VERBS, ...VERBS, 'reset']],
  ['compact', ['member', 'share']],
])('the %s script answers as the release does (%#)', (name, verbs) => {
  test.each(range(10))('seed %i', async (seed) => {
    const { admin } = redis.current;
    await admin.flushall();
    const runs = await Promise.all(['release', name].map((each) => loadWithClock(admin, each)));
    const nextBatch = planner(seed, verbs);
    let now = 4e12 + seed * 37;
    for (const round of range(40)) {
      const { steps, args, wait, fate } = nextBatch();
      now += wait;
      const deadline = [now, now + 1][fate] ?? 0;
      const [expected, actual] = await Promise.all(
        runs.map(async (run, side) => {
          const keys = steps.map(({ key }) => `${side}:${key}`);
          const [time, ...answers] = await run(now, keys, [deadline, ...args]);
          return [time, ...answers.map((answer, index) => spelledOut(answer, steps[index], now))];
        }),
      );
      const about = `round ${round}: ${steps.map(({ key }) => key)} ${args.join(' ')}`;
      expect([about, actual]).toEqual([about, expected]);
    }
  });
});

describe.each(Object.keys(SCRIPTS))('the %s script', (name) => {
  test.each([
    '4815162342108151623',
    '7',
    'retry me',
    '5000000000000.12345',
    '5000000000000-12345',
    '0x7fffffffffffff001',
    '3e20000000000000001',
  ])('charges the member %s once', async (member) => {
    const [run, key] = [await loadWithClock(redis.current.admin, name), `${name} ${member}`];
    const header = [0, 60_000, 0, 1, 60_000, 5];
    await run(4e12, [key], [...header, member]);
    expect(await run(4e12 + 9, [key, key], [...header, member, 'peek', 1, 5])).toEqual([
      4e12 + 9,
      [[1, 1, 4e12, 0, 0, 4e12 + 9]],
      [[1, 1, 4e12 + 9, 0, 1, 4e12 + 9]],
    ]);
  });
});

describe('the compact script, with one step for many keys', () => {
  const HEADER = [0, 60_000, 0, 1, 60_000, 5];
  const member = (counter) => `500000000000100000${counter}`;
  const usedIn = (answer) => (typeof answer === 'number' ? answer : answer[0][4]);

  async function send(name, keys, ...step) {
    const { admin } = redis.current;
    const [, ...answers] = await admin.eval(SCRIPTS[name], keys.length, keys, HEADER, step);
    return answers;
  }

  beforeEach(() => redis.current.admin.flushall());

  test('charges a key that comes twice once', async () => {
    const keys = range(60).map((index) => `twice:${index % 7}`);
    for (const round of range(3)) {
      const answers = await send('compact', keys, member(round));
      expect(answers.map(usedIn)).toEqual(keys.map(() => round));
    }
    expect((await send('compact', keys, 'peek', 1, 5)).map(usedIn)).toEqual(keys.map(() => 3));
  });

  test('takes no key of another type for a new one', async () => {
    const { admin } = redis.current;
    await send('sorted-set', ['set'], 'take', 3, 5, 1, '6000000000001000001');
    await admin.rpush('list', 'kept');
    await admin.set('empty', '');
    const answers = await send('compact', ['a', 'b', 'set', 'list', 'empty', 'c'], member(0));
    const refused = ['error', expect.stringContaining('WRONGTYPE')];
    expect(answers).toEqual([0, 0, 3, refused, refused, 0]);
    expect([await admin.lrange('list', 0, -1), await admin.get('empty')]).toEqual([['kept'], '']);
  });
});

test.each(['sorted-set', 'compact'])(
  'a caller of the %s script shares a compact quota',
  async (name) => {
    const limiter = create({ storage: 'compact', maxRequests: 200 });
    const { below } = seeded(name);
    for (const round of range(50)) {
      const member = `${2e12 + below(7e12)}${100_000 + below(900_000)}`;
      const args = [limiter.buildKey('a'), 0, 60_000, 0, 1, 60_000, 200, member];
      expect((await redis.current.admin.eval(SCRIPTS[name], 1, ...args))[1]).toBe(4 * round);
      expect((await limiter.limit('a', { cost: 3 })).remaining).toBe(196 - 4 * round);
    }
  },
);
