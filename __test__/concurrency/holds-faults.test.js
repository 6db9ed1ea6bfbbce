'use strict';

// Concurrency limits when Redis, the link or a process fails.

const path = require('node:path');
const { combineLimiters } = require('../..');
const { startProxy } = require('../support/servers/proxy');
const { startRedis } = require('../support/servers/server');
const { startChild } = require('../support/child');
const { deferred, useHolds } = require('../support/holds');
const { atOnce, coded, countAllowed, useShared, useWarnings } = require('../support/limiters');
const { run, runProgram } = require('../support/programs');
const { eventually, sleep } = require('../support/wait');

const redis = useShared(startRedis);
const { create, createHolds, started } = useHolds();
useWarnings();

describe.each(['sorted-set', 'compact'])('on %s', (storage) => {
  /** Unless it is given, `holdTimeout` is too long for a lapse to hide a leak. */
  async function setUp(options) {
    const proxy = await started(startProxy(redis.current));
    const common = { storage, maxConcurrent: 3, holdTimeout: 600, ...options };
    const jobs = createHolds({ redisUrl: proxy.url, timeoutMs: 1000, ...common });
    const other = createHolds({ ...common, redisUrl: redis.current.url, prefix: jobs.prefix });
    await eventually(() => jobs.ready().then(() => true));
    const breakLink = () => {
      proxy.isBroken = true;
      proxy.cut();
    };
    const free = async () => (await other.peek('a')).remaining;
    const untilFree = (count) => eventually(async () => (await free()) === count, 10_000);
    return { proxy, jobs, other, breakLink, free, untilFree };
  }

  test('a call whose reply is lost is made once', async () => {
    const { proxy, jobs, free } = await setUp({ timeoutMs: 10_000 });
    const gate = combineLimiters({ jobs, rate: create({ redisUrl: proxy.url, storage }) });
    await gate.peek('a');
    for (const limiter of [jobs, gate]) {
      proxy.losesNextReply = true;
      const [first, second] = await atOnce(2, () => limiter.limit('a'));
      expect(await free()).toBe(1);
      proxy.losesNextReply = true;
      await limiter.release(first);
      expect(await free()).toBe(2);
      await limiter.release(second);
    }
  });

  test.each(['error', 'allow'])(
    'a hold that nobody heard of is released, under "%s"',
    async (fallback) => {
      const { proxy, jobs, free, untilFree } = await setUp({ fallback });
      proxy.losesNextReply = proxy.isBroken = true;
      const outcome = await jobs.limit('a').catch((error) => error);
      expect([outcome.code ? 'error' : outcome.degraded && 'allow', await free()]).toEqual([
        fallback,
        2,
      ]);
      proxy.isBroken = false;
      await untilFree(3);
    },
  );

  test('a release in an outage resolves, and is made when Redis returns', async () => {
    const { proxy, jobs, breakLink, free, untilFree } = await setUp();
    const [hold] = await atOnce(2, () => jobs.limit('a'));
    breakLink();
    await jobs.release(hold);
    expect(await free()).toBe(1);
    proxy.isBroken = false;
    await untilFree(2);
  });

  test('a task is aborted before another can get its slot, and its hold stays lapsed', async () => {
    const { proxy, jobs, other, breakLink, free, untilFree } = await setUp({ holdTimeout: 2 });
    let signal;
    const { promise: mayEnd, resolve: end } = deferred();
    const task = jobs.run('a', (own) => ((signal = own), mayEnd), { cost: 3 });
    await untilFree(0);
    await eventually(() => signal);
    breakLink();
    await other.run('a', () => expect(signal.reason).toEqual(coded('HOLD_LOST')));
    proxy.isBroken = false;
    await eventually(() => jobs.ready().then(() => true));
    await sleep(500);
    expect(await free()).toBe(3);
    end();
    await task;
  });

  test.each([
    ['allow', 5],
    ['memory', 3],
  ])('under "%s", %i of 5 tasks run in an outage, past holdTimeout', async (fallback, count) => {
    const { jobs, breakLink } = await setUp({ fallback, holdTimeout: 1 });
    breakLink();
    await jobs.peek('a');
    const task = (signal) => sleep(1300).then(() => ({ allowed: !signal.aborted }));
    const ends = await atOnce(5, () =>
      jobs.run('a', task, { maxWaitMs: 0 }).catch(({ result }) => result),
    );
    expect(countAllowed(ends)).toBe(count);
    expect((await jobs.peek('a')).remaining).toBe(3);
  });
});

test('a hold keeps no process alive', async () => {
  const options = JSON.stringify({
    redisUrl: redis.current.url,
    maxConcurrent: 1,
    timeoutMs: 10_000,
  });
  const program = `require('.').createConcurrencyLimiter(${options}).limit('a').then((r) => console.log(r.allowed))`;
  expect((await run(process.execPath, ['-e', program], { timeout: 20_000 })).stdout).toMatch(
    /true/,
  );
});

test('renewals are batched', async () => {
  const jobs = createHolds({ redisUrl: redis.current.url, maxConcurrent: 1, holdTimeout: 8 });
  await jobs.ready();
  await atOnce(640, (id) => jobs.limit(id));
  const [batches, start] = [await redis.current.countBatches(), performance.now()];
  await sleep(8100);
  // A hold is renewed at most once in 2.4 s.
  const [count, renewals] = [await batches(), 640 * Math.ceil((performance.now() - start) / 2400)];
  expect(count).toBeLessThan(renewals / 20);
  expect(countAllowed(await atOnce(640, (id) => jobs.peek(id)))).toBe(0);
});

test('three processes never run over 10 tasks, while one is killed and one frozen', async () => {
  const options = {
    redisUrl: redis.current.url,
    prefix: 'fleet',
    maxConcurrent: 10,
    holdTimeout: 2,
  };
  const program = path.join(__dirname, '../programs/jobs.js');
  const [steady, killed, frozen] = await atOnce(3, () => started(startChild(program)));
  const pids = await Promise.all(
    [steady, killed, frozen].map((each) => each.call('start', options, 200)),
  );
  await Promise.all([steady, killed, frozen].map((each) => each.call('untilDone', 10)));

  // Each fault strikes while its process runs a task that would never end by itself.
  const killedSpans = await killed.call('stall');
  const killedAt = Number(process.hrtime.bigint());
  process.kill(pids[1], 'SIGKILL');
  await frozen.call('stall');
  const frozenAt = Number(process.hrtime.bigint());
  process.kill(pids[2], 'SIGSTOP');
  try {
    await steady.call('untilRunning', 10);
  } finally {
    process.kill(pids[2], 'SIGCONT');
  }
  expect(await frozen.call('stalledEnd')).toBe('ERR_RATE_LIMIT_HOLD_LOST');
  await frozen.call('untilDone', 10);

  const until =
    (moment) =>
    ([start, end]) => [start, start < moment ? Math.min(end, moment) : end];
  const spans = [
    ...(await steady.call('spans')),
    ...killedSpans.map(until(killedAt)),
    ...(await frozen.call('spans')).map(until(frozenAt)),
  ];
  const runningAt = ([moment]) =>
    spans.filter(([start, end]) => start <= moment && moment < end).length;
  expect(Math.max(...spans.map(runningAt))).toBe(10);
});

test("under 'memory', the holds that this process has count in an outage", async () => {
  const proxy = await started(startProxy(redis.current));
  const jobs = createHolds({
    redisUrl: proxy.url,
    maxConcurrent: 2,
    fallback: 'memory',
    timeoutMs: 1000,
  });
  const held = await atOnce(2, () => jobs.limit('a'));
  proxy.isBroken = true;
  proxy.cut();
  expect(await jobs.limit('a')).toMatchObject({ allowed: false, degraded: true });
  await jobs.release(held[0]);
  expect(countAllowed(await atOnce(2, () => jobs.limit('a')))).toBe(1);
});

test('renewals go ahead of a burst on the same limiter', async () => {
  const proxy = await started(startProxy(redis.current));
  const jobs = createHolds({
    redisUrl: proxy.url,
    maxConcurrent: 1,
    holdTimeout: 3,
    timeoutMs: 60_000,
  });
  const rival = createHolds({ redisUrl: redis.current.url, prefix: jobs.prefix, maxConcurrent: 1 });
  await jobs.limit('a');
  proxy.delayMs = 60;
  // The burst takes several hold timeouts to cross this link, and fills its own keys at once.
  const burst = atOnce(100_000, (nth) => jobs.limit(nth % 5000));
  expect((await rival.acquire('a', { maxWaitMs: 5000 })).allowed).toBe(false);
  proxy.delayMs = 0;
  await burst;
});

test.each(['node:test', 'sinon'])(
  'holds are renewed, and waits end, under the fake timers of %s',
  async (kind) => {
    const outcome = await runProgram('fake-timers.js', [redis.current.url, kind]);
    expect(outcome).toEqual({ waited: true, isStillHeld: true });
  },
);
