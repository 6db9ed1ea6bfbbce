'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { RateLimiter } = require('../..');
const { startRedis } = require('../support/servers/server');
const { eventually } = require('../support/wait');
const { describeBehaviour } = require('../support/behaviour');
const { byUrl, onIoredis, onNodeRedis } = require('../support/clients');
const { coded, failureOf, useLimiters, useShared, useWarnings } = require('../support/limiters');
const { ROOT } = require('../support/programs');

const PASSWORD = 'p@ss/w,rd';
const encoded = encodeURIComponent(PASSWORD);

const open = useShared(() => startRedis(['unixsocket redis.sock']));
const locked = useShared(() => startRedis([`requirepass ${PASSWORD}`, 'unixsocket redis.sock']));
const { create, later, started } = useLimiters();
const warnings = useWarnings();

const socketOf = ({ dir }) => path.join(dir, 'redis.sock');

async function expectKeyIn(server, database, redisUrl) {
  const limiter = create({ redisUrl });
  await limiter.limit('a');
  await server.admin.select(database);
  expect(await server.admin.zcard(limiter.buildKey('a'))).toBe(1);
}

test.each([
  ['host:port', 0, ({ address }) => address],
  ['a port', 0, ({ port }) => String(port)],
  ['no host', 0, ({ port }) => `redis://:${port}`],
  ['capitals and spaces', 2, ({ port }) => ` REDIS://LOCALHOST:${port}/2 \n`],
  ['?db=', 3, ({ url }) => `${url}?db=3&family=0`],
  ['a URL object', 1, ({ url }) => new URL(`${url}/1`)],
  ['a socket path', 0, socketOf],
  ['unix://', 4, (server) => `unix://${socketOf(server)}?db=4`],
])('redisUrl as %s', async (_, database, urlOf) => {
  await expectKeyIn(open.current, database, urlOf(open.current));
  expect(warnings()).toEqual([]);
});

test.each([
  ['in the URL', ({ address }) => `redis://:${encoded}@${address}/5`],
  ['with a user', ({ address }) => `redis://default:${encoded}@${address}/5`],
  ['in the query', ({ address }) => `${address}/5?password=${encoded}`],
  ['for a socket', (server) => `${socketOf(server)}?db=5&password=${encoded}`],
])('a password %s', (_, urlOf) => expectKeyIn(locked.current, 5, urlOf(locked.current)));

test('a missing password and a wrong database are named', async () => {
  await expect(create({ redisUrl: locked.current.url }).limit('a')).rejects.toEqual(coded('AUTH'));
  await expect(create({ redisUrl: `${open.current.url}/99` }).limit('a')).rejects.toThrow(
    'out of range',
  );
});

test('a server that quotes its arguments does not leak the password', async () => {
  const redis = await started(startRedis(['rename-command AUTH ""']));
  const error = await failureOf(
    create({ redisUrl: `redis://:hunter2@${redis.address}` }).limit('a'),
  );
  expect(error.message).toMatch(/^(?!.*hunter2).*unknown command/);
});

test('an unknown parameter gets a warning', () => {
  create({ redisUrl: `${open.current.url}?keyPrefix=app` });
  expect(warnings()).toEqual([expect.stringContaining('"keyPrefix" in redisUrl')]);
});

describe('an ACL user', () => {
  const rules = /^ACL SETUSER limiter on >secret ~rate_limit:\* (.*)$/m.exec(
    fs.readFileSync(path.join(ROOT, 'docs/operations.md'), 'utf8'),
  )[1];
  async function urlFor(user, ...more) {
    const isOld = (await open.current.info('server')).redis_version.startsWith('6.');
    const listed = rules.split(' ').filter((rule) => !(isOld && rule === '+pexpiretime'));
    await open.current.admin.call('ACL', 'SETUSER', user, 'on', '>secret', ...listed, ...more);
    return `redis://${user}:secret@${open.current.address}/1`;
  }

  describeBehaviour('the commands that the manual lists', async () =>
    byUrl(await urlFor('listed', '~*')),
  );

  test('needs only the keys under its prefix, and can do without INFO', async () => {
    const limiter = create({
      redisUrl: await urlFor('narrow', '~rate_limit:*', '-info'),
      prefix: undefined,
    });
    expect((await limiter.limit('a')).remaining).toBe(9);
  });

  test('that lacks a command is told so, once', async () => {
    const limiter = create({ redisUrl: await urlFor('lacking', '~*', '-zcount') });
    for (let round = 0; round < 2; round++) {
      await expect(limiter.peek('a')).rejects.toEqual(coded('AUTH'));
      await eventually(() => limiter.stats().state === 'ready');
    }
    expect(warnings()).toHaveLength(1);
  });
});

describe.each([
  ['ioredis', onIoredis, (client) => client.status === 'end'],
  ['node-redis', onNodeRedis, (client) => !client.isOpen],
])("a user's %s client", (_, connect, isClosed) => {
  test('keeps its key prefix, and is neither changed nor closed', async () => {
    const { options, stop } = connect(open.current.url, { keyPrefix: 'app:' });
    later(stop);
    const client = options.redisClient;
    await client.ping();
    const shape = () => [
      Object.keys(client),
      client.eventNames().map((name) => client.listenerCount(name)),
    ];
    const before = shape();
    const limiter = create(options);
    await limiter.limit('a');
    await limiter.disconnect();
    await open.current.admin.select(0);
    expect(await open.current.admin.exists(`app:${limiter.buildKey('a')}`)).toBe(1);
    expect([shape(), await client.ping()]).toEqual([before, 'PONG']);
  });

  test('is closed if the limiter owns it, even with Redis frozen', async () => {
    const client = connect(open.current.url).options.redisClient;
    const limiter = new RateLimiter(client, {
      prefix: 'owned',
      timeoutMs: 300,
      ownsRedisClient: true,
    });
    await client.ping();
    open.current.freeze();
    await limiter.disconnect().finally(() => open.current.thaw());
    expect(await eventually(() => isClosed(client))).toBe(true);
  });
});
