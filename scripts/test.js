'use strict';

// Runs the Rust tests, then jest. With arguments, it runs jest alone and passes them on.

const { spawnSync } = require('node:child_process');
const { redisBinary, redisVersion } = require('../__test__/support/servers/binary');

/**
 * @param {string} program
 * @param {string[]} args
 */
function run(program, args) {
  const env = { ...process.env, REDIS_SERVER: redisBinary() };
  const { status } = spawnSync(program, args, { env, stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}

const args = process.argv.slice(2);
console.error(`Testing on Node ${process.versions.node} and ${redisVersion()}`);
if (args.length === 0) run('cargo', ['test', '--locked']);
run(process.execPath, [require.resolve('jest/bin/jest'), ...args]);
