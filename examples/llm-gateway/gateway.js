'use strict';

const express = require('express');
const { Redis } = require('ioredis');
const { USAGE_QUEUE, inTokens, quota, redisUrl, upstream } = require('./quota');

const { PORT = 3000, UPSTREAM_URL } = process.env;
if (!UPSTREAM_URL) throw new Error('Set UPSTREAM_URL to the address of the model');

const PROVIDER = 'provider';
const ANSWER_TOKENS = 1000;
const DEFAULT_PAUSE_SECONDS = 5;

const queue = new Redis(redisUrl);
const app = express().use(express.json());

/**
 * @param {import('express').Response} res
 * @param {number} seconds
 */
const askToWait = (res, seconds) =>
  res.set('Retry-After', String(Math.ceil(seconds))).sendStatus(429);

app.post('/complete', async (req, res) => {
  // Take these from your authentication: a client can write any header.
  const [tenant, name, prompt] = [req.get('x-tenant'), req.get('x-user'), req.body?.prompt];
  if (!tenant || !name || typeof prompt !== 'string') return res.sendStatus(400);

  const user = JSON.stringify([tenant, name]);
  const estimate = Math.ceil(prompt.length / 4) + ANSWER_TOKENS;
  const reservation = await quota.reserve(
    {
      userRequests: user,
      userTokens: user,
      tenantRequests: tenant,
      tenantTokens: tenant,
      upstream: PROVIDER,
    },
    { cost: inTokens(estimate) },
  );
  if (reservation.neverFits) return res.sendStatus(413);
  if (!reservation.allowed) return askToWait(res, quota.retryAfterMs(reservation) / 1000);

  // Unless the model answers, the user pays nothing. The upstream's part stays charged.
  let cost = { userRequests: 0, tenantRequests: 0, ...inTokens(0) };
  try {
    const response = await fetch(UPSTREAM_URL, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ prompt }),
    });
    if (!response.ok) await response.body?.cancel();
    if (response.status === 429) {
      const asked = Number(response.headers.get('retry-after'));
      const seconds = asked > 0 ? asked : DEFAULT_PAUSE_SECONDS;
      await upstream.block(PROVIDER, seconds);
      return askToWait(res, seconds);
    }
    if (!response.ok) return res.sendStatus(502);
    const { text, tokens } = /** @type {{ text: string, tokens: number }} */ (
      await response.json()
    );
    cost = { userRequests: 1, tenantRequests: 1, ...inTokens(tokens) };
    return res.json({ text });
  } finally {
    await queue.rpush(USAGE_QUEUE, JSON.stringify({ receipt: reservation.receipt, cost }));
  }
});

const server = app.listen(Number(PORT), (error) => {
  if (error) throw error;
  const address = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.log(`Listening on http://localhost:${address.port}`);
});
