'use strict';

// examples/llm-gateway as real processes, against a stand-in for the model.

const express = require('express');
const { HOST, startRedis } = require('../support/servers/server');
const { eventually } = require('../support/wait');
const { ask, listening } = require('../support/frameworks');
const { atOnce, inTurn, pick, useCleanup } = require('../support/limiters');
const { startServer } = require('../support/programs');

const { started } = useCleanup();

/** The stand-in uses as many tokens as the prompt says, or answers with the status that it names. */
async function setUp() {
  const prompts = [];
  const model = express().use(express.json(), ({ body: { prompt } }, res) => {
    prompts.push(prompt);
    const [, status] = /^status (\d+)/.exec(prompt) ?? [];
    if (status) res.set('Retry-After', '30').sendStatus(Number(status));
    else res.json({ text: 'Hello', tokens: Number(prompt) });
  });
  const redis = await started(startRedis());
  const { url } = await started(listening(model.listen(0, HOST)));
  const env = { PORT: '0', REDIS_URL: redis.url, UPSTREAM_URL: url };
  const start = (file, ready) =>
    started(startServer(process.execPath, [`examples/llm-gateway/${file}`], ready, { env }));
  async function startGateway() {
    const { match } = await start('gateway.js', /:(\d+)\n/);
    return (user, prompt, tenant = 'acme') =>
      ask(
        `http://${HOST}:${match[1]}/complete`,
        { 'content-type': 'application/json', 'x-user': user, 'x-tenant': tenant },
        { method: 'POST', body: JSON.stringify({ prompt }) },
      );
  }
  return {
    prompts,
    startGateway,
    complete: await startGateway(),
    startSettler: () => start('settler.js', /Settling/),
    /** The settler removes each job once it is settled. */
    settled: (count) =>
      eventually(async () =>
        (await redis.info('commandstats')).cmdstat_lrem.startsWith(`calls=${count},`),
      ),
  };
}

const passed = (responses) => responses.filter(({ status }) => status === 200).length;

test('requests are limited by user and by tenant', async () => {
  const { complete, prompts } = await setUp();
  const burstOf = async (user, tenant) =>
    passed(await atOnce(8, () => complete(user, '1', tenant)));
  expect(await inTurn(3, (index) => burstOf(`user${index}`))).toEqual([5, 5, 2]);
  expect([await burstOf('user0', 'other'), prompts.length]).toEqual([5, 17]);
  const odd = [await complete('ada', 7), await complete('ada', 'x'.repeat(50_000), 'third')];
  expect(pick(odd, 'status')).toEqual([400, 413]);
});

test('another process settles tokens, below the estimate and above it', async () => {
  const { complete, startSettler, settled } = await setUp();
  const long = '10'.padEnd(32_000);
  expect(pick(await inTurn(2, () => complete('ada', long)), 'status')).toEqual([200, 429]);
  expect((await complete('bob', '12000')).body).toEqual({ text: 'Hello' });
  await startSettler();
  await settled(2);
  const after = [await complete('ada', long), await complete('bob', '1')];
  expect(pick(after, 'status')).toEqual([200, 429]);
  expect(Number(after[1].headers['retry-after'])).toBeGreaterThan(30);
  // The tenant's tokens then pass its limit, with most of its requests left.
  await settled(3);
  expect((await complete('cy', '13000')).status).toBe(200);
  await settled(4);
  expect((await complete('dee', '1')).status).toBe(429);
});

test("the upstream's 429 pauses every gateway, for every tenant", async () => {
  const { complete, startGateway, prompts } = await setUp();
  const second = await startGateway();
  expect((await complete('ada', 'status 500')).status).toBe(502);
  const responses = [await complete('ada', 'status 429'), await second('bob', '1', 'other')];
  expect(pick(responses, 'status')).toEqual([429, 429]);
  for (const { headers } of responses) {
    expect(Number(headers['retry-after'])).toBeGreaterThan(20);
    expect(Number(headers['retry-after'])).toBeLessThanOrEqual(30);
  }
  expect(prompts).toEqual(['status 500', 'status 429']);
});
