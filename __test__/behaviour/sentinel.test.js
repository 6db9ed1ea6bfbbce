'use strict';

const { startSentinel } = require('../support/servers/topologies');
const { eventually } = require('../support/wait');
const { describeBehaviour } = require('../support/behaviour');
const { byUrl, fromIoredis, fromNodeRedis, ioredis, nodeRedis } = require('../support/clients');
const { range, useLimiters, useShared, useWarnings } = require('../support/limiters');
const { underLoad } = require('../support/load');

const { create, later, started } = useLimiters();
useWarnings();

const addressesOf = ({ sentinels }) => sentinels.map(({ host, port }) => ({ host, port }));

const SENTINEL_WAYS = [
  ['a URL', (group) => byUrl(group.url)],
  [
    'ioredis',
    (group) =>
      fromIoredis(
        new ioredis[6].Redis({
          name: group.name,
          sentinels: addressesOf(group),
          failoverDetector: true,
        }),
      ),
  ],
  [
    'node-redis',
    async (group) => {
      const store = fromNodeRedis(
        nodeRedis[6].createSentinel({ name: group.name, sentinelRootNodes: addressesOf(group) }),
      );
      await store.connected;
      return store;
    },
  ],
];

describe('behind Sentinel', () => {
  const group = useShared(startSentinel);
  for (const [name, open] of SENTINEL_WAYS) describeBehaviour(name, () => open(group.current));

  test('a frozen sentinel holds nothing up', async () => {
    const [first] = group.current.sentinels;
    first.freeze();
    later(() => first.thaw());
    expect((await create({ redisUrl: `${group.current.url}/2` }).limit('a')).allowed).toBe(true);
  });

  test("a wrong primary's name is an error that says so", async () => {
    await expect(create({ redisUrl: `${group.current.url}x` }).limit('a')).rejects.toThrow(
      'No such master',
    );
  });

  test('sentinels can have a password of their own', async () => {
    const [{ admin, address }] = group.current.sentinels;
    await admin.call('ACL', 'SETUSER', 'app', 'on', '>secret', '+sentinel');
    const limitWith = (password) =>
      create({
        redisUrl: `redis+sentinel://${address}/${group.current.name}?sentinelUsername=app&sentinelPassword=${password}`,
      }).limit('a');
    expect((await limitWith('secret')).allowed).toBe(true);
    await expect(limitWith('wrong')).rejects.toThrow('sentinelPassword');
  });
});

const DISTURBANCES = {
  dies: ({ primary }) => primary.kill(),
  freezes: ({ primary }) => primary.freeze(),
  'is demoted': ({ sentinels, name }) =>
    eventually(() => sentinels[0].admin.call('SENTINEL', 'FAILOVER', name)),
};

test.each([
  ...Object.keys(DISTURBANCES).map((fate) => [fate, ...SENTINEL_WAYS[0]]),
  ...SENTINEL_WAYS.slice(1).map((way) => ['is demoted', ...way]),
])('when the primary %s under load, %s follows to the replica', async (fate, _, open) => {
  const group = await started(startSentinel());
  const store = await started(open(group));
  const limiter = create({ ...store.options, maxRequests: 1e6, timeoutMs: 500, fallback: 'deny' });
  await eventually(async () => (await limiter.limit('kept', { maxRequests: 1 })).allowed);
  await eventually(() => group.replica.admin.exists(limiter.buildKey('kept')));
  const outcomes = await underLoad(limiter, range(10), async () => {
    await DISTURBANCES[fate](group);
    await eventually(async () => (await group.replica.info('replication')).role === 'master');
    await eventually(async () => {
      const id = Math.random();
      return (await limiter.limit(id)).allowed && group.replica.admin.exists(limiter.buildKey(id));
    });
  });
  expect(outcomes.flat().filter((outcome) => outcome instanceof Error)).toEqual([]);
  const kept = await eventually(async () =>
    [await limiter.peek('kept')].find(({ degraded }) => !degraded),
  );
  expect(kept.remaining).toBe(1e6 - 1);
});
