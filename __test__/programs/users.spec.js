'use strict';

// A user's own jest suite, with fake timers, stand-ins for req and res, and no disconnect.

const { createExpressMiddleware, createRateLimiter } = require('../..');

jest.useFakeTimers();

test.each(['memory://', process.env.REDIS_URL])('%s', async (redisUrl) => {
  const limiter = createRateLimiter({ redisUrl, maxRequests: 100, prefix: 'users' });
  const results = await Promise.all(
    Array.from({ length: 100 }, () => limiter.limit('203.0.113.7')),
  );
  expect(results[99]).toStrictEqual({
    allowed: true,
    remaining: 0,
    resetTime: expect.any(Number),
    limit: 100,
  });
  await expect(limiter.limit()).rejects.toBeInstanceOf(Error);

  const res = { setHeader: jest.fn(), status: jest.fn(() => res), json: jest.fn() };
  await createExpressMiddleware(limiter)({ ip: '203.0.113.7' }, res, jest.fn());
  expect(res.status).toHaveBeenCalledWith(429);
});
