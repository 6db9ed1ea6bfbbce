'use strict';

const path = require('node:path');
const { useShared } = require('../support/limiters');
const { ROOT, run } = require('../support/programs');
const { prepareRedis, startRedis } = require('../support/servers/server');

/**
 * The tests that each runtime must pass. `name` is how suite.js must describe it. `prepare` gives
 * `{ command, root }`: the words that run a file, and a copy of the package to use, if not this one.
 */
function describeRuntime(name, prepare) {
  describe(name, () => {
    let runtime;
    beforeAll(async () => (runtime = await prepare()));
    const redis = useShared(startRedis);
    const absent = useShared(prepareRedis);

    async function runFile(file, url) {
      const { command, root = ROOT } = runtime;
      const args = [...command.slice(1), path.join(root, '__test__', file), url];
      return JSON.parse((await run(command[0], args, { timeout: 600_000 })).stdout);
    }

    test('the behaviour suite passes', async () => {
      const outcome = await runFile('runtimes/suite.js', redis.current.url);
      expect(outcome).toEqual({
        runtime: name,
        ran: outcome.total,
        total: outcome.ran,
        failures: [],
      });
      expect(outcome.ran).toBeGreaterThan(0);
    });

    test('a process waits for its call and then exits, whatever state Redis is in', async () => {
      const oneCall = (url) => runFile('programs/one-call.js', url);
      expect(await oneCall('memory://')).toBe(9);
      expect(await oneCall(redis.current.url)).toBe(9);
      expect(await oneCall(absent.current.url)).toBe('ERR_RATE_LIMIT_CONNECTION');
      redis.current.freeze();
      const frozen = await oneCall(redis.current.url).finally(() => redis.current.thaw());
      expect(frozen).toBe('ERR_RATE_LIMIT_TIMEOUT');
    });
  });
}

module.exports = { describeRuntime };
