'use strict';

// The code in the README, the recipes and the example, run as it is written.

const diagnostics = require('node:diagnostics_channel');
const { randomUUID } = require('node:crypto');
const express = require('express');
const promClient = require('prom-client');
const api = require('../..');
const { HOST, freePort, startRedis } = require('../support/servers/server');
const { eventually } = require('../support/wait');
const { ask, listening } = require('../support/frameworks');
const { atOnce, inTurn, useLimiters, useShared, useWarnings } = require('../support/limiters');
const { blocksIn, runBlock } = require('../support/manual');
const { FIVE_THEN_TWO, startServer, statusesOf } = require('../support/programs');

const redis = useShared(startRedis);
const { create, later, started } = useLimiters();
useWarnings();

const STORES = [
  ['in memory', () => ''],
  ['on Redis', () => redis.current.url],
];

test.each(STORES)("the README's app reaches its 429 %s", async (_, url) => {
  const PORT = await freePort();
  const args = ['--input-type=module', '-e', blocksIn('README.md', 'js')[0]];
  await started(
    startServer(process.execPath, args, /Listening/, { env: { PORT, REDIS_URL: url() } }),
  );
  expect(await statusesOf(`http://${HOST}:${PORT}/`, 7)).toEqual(FIVE_THEN_TWO);
});

test("the README's other code does what its comments say", async () => {
  const [, code, ...untested] = blocksIn('README.md', 'js');
  const scope = { createRateLimiter: create, redisUrl: redis.current.url };
  const [result, after] = await runBlock(code, scope, '[result, await limiter.peek("user:42")]');
  expect([result.remaining, after.remaining, untested]).toEqual([6000, 8500, []]);
});

test.each(STORES)('the Express example counts logins and reads apart %s', async (_, url) => {
  const { match } = await started(
    startServer(process.execPath, ['examples/express/server.js'], /:(\d+),/, {
      env: { PORT: '0', REDIS_URL: url() },
    }),
  );
  const base = `http://${HOST}:${match[1]}`;
  expect(await statusesOf(`${base}/auth/login`, 7, () => ({ method: 'POST' }))).toEqual(
    FIVE_THEN_TWO,
  );
  expect((await ask(`${base}/api/data`)).headers['x-ratelimit-remaining']).toBe('99');
});

describe('recipes', () => {
  async function cook(heading, scope, result) {
    const app = express().use(express.json(), (req, _res, next) => {
      req.user = { id: req.get('x-user'), plan: req.get('x-plan') };
      next();
    });
    const [code] = blocksIn('docs/recipes.md', 'js', heading);
    const value = await runBlock(
      code,
      { ...api, createRateLimiter: create, app, redisUrl: redis.current.url, ...scope },
      result,
    );
    const { url } = await started(listening(app.use((_req, res) => res.json({})).listen(0, HOST)));
    const post = (path, body, headers) =>
      ask(
        url + path,
        { 'content-type': 'application/json', ...headers },
        { method: 'POST', body: JSON.stringify(body) },
      );
    return { value, post, get: (path, headers) => ask(url + path, headers) };
  }

  test('a login guard', async () => {
    const checkPassword = jest.fn(async (_name, password) => password === 'right');
    const { post, value: logins } = await cook(
      'A login guard that counts only failures',
      { checkPassword },
      'logins',
    );
    const login = async (password, username = 'ann') =>
      (await post('login', { username, password })).status;
    expect(await inTurn(8, () => login('right'))).toEqual(Array(8).fill(200));
    await eventually(() => logins.stats().pending === 0);
    checkPassword.mockClear();
    await atOnce(50, (index) => login('wrong', index % 2 ? ' ANN' : 'ann'));
    expect(checkPassword).toHaveBeenCalledTimes(5);
    expect([await login('right'), await login('right', 'bob')]).toEqual([429, 200]);
  });

  test('the login guard refuses a bad name, and right logins at once lock nothing', async () => {
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const { post, value: logins } = await cook(
      'A login guard that counts only failures',
      { checkPassword: () => released },
      'logins',
    );
    const login = async (username) => (await post('login', { username })).status;
    const names = [undefined, null, '', ' ', 7, ['cy'], 'y'.repeat(70_000)];
    expect(await Promise.all(names.map(login))).toEqual(names.map(() => 400));
    const burst = atOnce(8, () => login('cy'));
    await eventually(() => logins.stats().denied === 3);
    release(true);
    expect((await burst).sort()).toEqual([...Array(5).fill(200), 429, 429, 429]);
    await eventually(async () => (await logins.peek('cy')).remaining === 5);
    expect(await login('cy')).toBe(200);
  });

  test('plans', async () => {
    const { get } = await cook('Free and paid plans', {});
    const as = (plan) => get('api/things', { 'x-user': 'ann', 'x-plan': plan });
    expect((await inTurn(6, () => as('free'))).map(({ status }) => status)).toEqual(
      FIVE_THEN_TWO.slice(0, 6),
    );
    expect((await as('paid')).headers.ratelimit).toBe('"burst";r=94;t=10, "daily";r=99994;t=86400');
  });

  test('a token budget', async () => {
    const generate = async (prompt) =>
      prompt ? { text: 'hello', tokensUsed: 1000 } : Promise.reject(new Error('no prompt'));
    const { post, value: budget } = await cook('A token budget', { generate }, 'budget');
    const complete = (prompt) => post('complete', { prompt }, { 'x-user': 'ann' });
    expect([(await complete('hi')).status, (await complete()).status]).toEqual([200, 500]);
    expect((await budget.peek('ann')).remaining).toBe(99_000);
  });

  test('a dry run', async () => {
    const log = jest.fn();
    const { get } = await cook('Trying out a limit', { console: { log } });
    expect(new Set((await inTurn(22, () => get('search'))).map(({ status }) => status))).toEqual(
      new Set([200]),
    );
    expect(log).toHaveBeenCalledTimes(2);
  });

  test('Prometheus metrics', async () => {
    const subscribe = (name, listener) => {
      diagnostics.subscribe(name, listener);
      later(() => diagnostics.unsubscribe(name, listener));
    };
    const { get } = await cook('Prometheus metrics', { subscribe, ...promClient });
    const server = await started(startRedis());
    const limiter = create({
      redisUrl: server.url,
      prefix: 'api',
      maxRequests: 2,
      fallback: 'allow',
    });
    const metrics = async () => (await get('metrics')).text.split('\n');
    await atOnce(3, () => limiter.limit('a'));
    await server.kill();
    await limiter.limit(randomUUID());
    expect(await metrics()).toEqual(
      expect.arrayContaining([
        'rate_limit_decisions_total{prefix="api",allowed="true",degraded="false"} 2',
        'rate_limit_decisions_total{prefix="api",allowed="false",degraded="false"} 1',
        'rate_limit_decisions_total{prefix="api",allowed="true",degraded="true"} 1',
        'rate_limit_decision_seconds_count{prefix="api"} 4',
        'rate_limit_store_down{prefix="api"} 1',
      ]),
    );
    await server.start();
    await eventually(async () =>
      (await metrics()).includes('rate_limit_store_down{prefix="api"} 0'),
    );
  });
});
