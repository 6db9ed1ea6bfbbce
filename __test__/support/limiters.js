'use strict';

const { randomUUID } = require('node:crypto');
const { createRateLimiter } = require('../..');

/**
 * `later` registers something to undo when the current test ends, last first. `started` waits for
 * something that is starting, and has it stopped then.
 */
function useCleanup() {
  const undos = [];
  afterEach(async () => {
    while (undos.length > 0) await undos.pop()();
  });
  const later = (undo) => undos.push(undo);
  async function started(starting) {
    const thing = await starting;
    later(() => thing.stop());
    return thing;
  }
  return { later, started };
}

/** Adds `create` to those: limiters on `store()`, each with its own prefix, closed after the test. */
function useLimiters(store = () => ({})) {
  const { later, started } = useCleanup();
  const create = (options) => {
    const limiter = createRateLimiter({
      prefix: randomUUID(),
      timeoutMs: 10_000,
      ...store(),
      ...options,
    });
    later(() => limiter.disconnect());
    return limiter;
  };
  return { create, later, started };
}

/** Returns a function that gives this test's process warnings with a code. */
function useWarnings() {
  let spy;
  beforeEach(() => (spy = jest.spyOn(process, 'emitWarning').mockImplementation(() => {})));
  afterEach(() => spy.mockRestore());
  return (code = '') =>
    spy.mock.calls
      .filter(([, options]) => options?.code?.startsWith(`RATE_LIMIT_${code}`))
      .map(([message]) => message);
}

/** Starts something for a whole `describe`. The returned object gets it as `current`. */
function useShared(start) {
  const holder = {};
  beforeAll(async () => (holder.current = await start()));
  afterAll(() => holder.current?.stop());
  return holder;
}

const range = (count) => Array.from({ length: count }, (_, index) => index);
const atOnce = (count, call) => Promise.all(range(count).map(call));
const pick = (results, field) => results.map((result) => result[field]);
const countAllowed = (results) => results.filter(({ allowed }) => allowed).length;

async function inTurn(count, call) {
  const results = [];
  for (const index of range(count)) results.push(await call(index));
  return results;
}

const failureOf = (promise) =>
  promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, got ${JSON.stringify(value)}`)),
    (error) => error,
  );

/** Matches an error or a result, by the end of the error's code. */
const coded = (code) => expect.objectContaining({ code: `ERR_RATE_LIMIT_${code}` });

module.exports = {
  atOnce,
  coded,
  countAllowed,
  failureOf,
  inTurn,
  pick,
  range,
  useCleanup,
  useLimiters,
  useShared,
  useWarnings,
};
