'use strict';

// The two ACL lines of docs/operations.md.

const { randomUUID } = require('node:crypto');
const fs = require('node:fs');
const { combineLimiters } = require('../..');
const { startRedis } = require('../support/servers/server');
const { describeBehaviour } = require('../support/behaviour');
const {
  atOnce,
  coded,
  failureOf,
  inTurn,
  pick,
  useLimiters,
  useShared,
  useWarnings,
} = require('../support/limiters');

const MANUAL = fs.readFileSync(require.resolve('../../docs/operations.md'), 'utf8');

const redis = useShared(async () => {
  const server = await startRedis();
  const isOld = (await server.info('server')).redis_version.startsWith('6.');
  for (const line of MANUAL.match(/^ACL SETUSER .*$/gm)) {
    const words = line.split(' ');
    await server.admin.call(...words.filter((word) => !(isOld && word === '+pexpiretime')));
  }
  return server;
});

const as = (user) => ({
  redisUrl: `redis://${user}:secret@${redis.current.address}`,
  get prefix() {
    return `rate_limit:${randomUUID()}`;
  },
});

describeBehaviour('the first ACL line', () => ({ options: as('limiter'), stop() {} }));
describeBehaviour('the compact ACL line', () => ({ options: as('compact'), stop() {} }), [
  'compact',
]);

const { create } = useLimiters();

test('compact storage decides a batch without MGET', async () => {
  const [, rules] = /^ACL SETUSER compact (.*)$/m.exec(MANUAL.replaceAll(' +pexpiretime', ''));
  await redis.current.admin.call('ACL', 'SETUSER', 'slower', ...rules.split(' '), '-mget');
  const limiter = create({ ...as('slower'), storage: 'compact' });
  const rounds = await inTurn(3, () => atOnce(40, (id) => limiter.limit(id)));
  expect(rounds.map((results) => pick(results, 'remaining'))).toEqual(
    [9, 8, 7].map((remaining) => Array(40).fill(remaining)),
  );
});

describe('with a sorted set that has a cost and an open receipt', () => {
  useWarnings();

  async function setUp(user) {
    const old = create(as('limiter'));
    const { receipt } = await old.reserve('a', { cost: 4 });
    return {
      old,
      receipt,
      compact: create({ ...as(user), prefix: old.prefix, storage: 'compact' }),
    };
  }

  test.each([
    ['limit', ({ compact }) => compact.limit('a')],
    ['limit on a new key', ({ compact }) => compact.limit('new')],
    ['a combined limit', ({ compact }) => combineLimiters({ compact }).limit('a')],
    ['reserve', ({ compact }) => compact.reserve('a')],
    ['block', ({ compact }) => compact.block('a', 5)],
    ['ready', ({ compact }) => compact.ready()],
  ])('%s, compact under the first line, gets AUTH and loses nothing', async (_, call) => {
    const { admin } = redis.current;
    const { old, ...rest } = await setUp('limiter');
    const before = await admin.dumpBuffer(old.buildKey('a'));
    expect(await failureOf(call(rest))).toEqual(coded('AUTH'));
    expect(await admin.dumpBuffer(old.buildKey('a'))).toEqual(before);
    expect(await admin.exists(old.buildKey('new'))).toBe(0);
    expect((await old.limit('a')).remaining).toBe(5);
  });

  test('the compact line converts it, and serves a sorted-set limiter afterwards', async () => {
    const { old, compact, receipt } = await setUp('compact');
    expect((await compact.limit('a')).remaining).toBe(5);
    const allowed = create({ ...as('compact'), prefix: old.prefix });
    await allowed.settle(receipt, 1);
    expect((await allowed.limit('a')).remaining).toBe(7);
    expect(await redis.current.admin.type(old.buildKey('a'))).toBe('string');
    expect(await failureOf(old.limit('a'))).toEqual(coded('WRONG_TYPE'));
  });
});
