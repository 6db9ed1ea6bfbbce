'use strict';

const { execFile, spawn } = require('node:child_process');
const { once } = require('node:events');
const path = require('node:path');
const { promisify } = require('node:util');
const { inTurn } = require('./limiters');

const ROOT = path.join(__dirname, '../..');

/** Runs a program to its end. Rejects unless it exits with 0. */
const run = (program, args, options) =>
  promisify(execFile)(program, args, { cwd: ROOT, maxBuffer: 2 ** 26, ...options });

/** Runs a file of programs/ and parses what it prints. */
async function runProgram(name, args = [], env = {}) {
  const file = path.join(__dirname, '../programs', name);
  const options = { env: { ...process.env, ...env }, timeout: 50_000 };
  return JSON.parse(
    (await run(process.execPath, ['--expose-gc', file, ...args.map(String)], options)).stdout,
  );
}

/** Starts a server and waits for it to print `ready`. Returns the match, and how to stop it. */
async function startServer(program, args, ready, { env, cwd = ROOT } = {}) {
  const child = spawn(program, args, { cwd, env: { ...process.env, ...env } });
  const exited = once(child, 'exit');
  let log = '';
  const match = await new Promise((resolve, reject) => {
    const onData = (chunk) => ready.test((log += chunk)) && resolve(ready.exec(log));
    child.stdout.on('data', onData);
    child.stderr.on('data', onData);
    exited.then(() => reject(new Error(`${program} ended:\n${log}`)), reject);
  });
  return { match, stop: () => (child.kill(), exited) };
}

/** The statuses of `count` requests, one after another. `init` may depend on the index. */
const statusesOf = (url, count, init = () => ({})) =>
  inTurn(count, async (index) => {
    const response = await fetch(url, init(index));
    await response.arrayBuffer();
    return response.status;
  });

const FIVE_THEN_TWO = [200, 200, 200, 200, 200, 429, 429];

module.exports = { FIVE_THEN_TWO, ROOT, run, runProgram, startServer, statusesOf };
