'use strict';

// Calls functions in another Node process.

const { fork } = require('node:child_process');
const { once } = require('node:events');

/**
 * @param {string} file A module that calls `serve`.
 * @param {string[]} [execArgv]
 */
function startChild(file, execArgv = []) {
  const child = fork(file, { execArgv, serialization: 'advanced' });
  /** @type {{ resolve(value: any): void, reject(error: unknown): void }[]} */
  const waiting = [];
  child.on('message', (/** @type {any} */ { value, error }) =>
    error ? waiting.shift()?.reject(error) : waiting.shift()?.resolve(value),
  );
  const exited = once(child, 'exit');
  void exited.then(([code, signal]) =>
    waiting.forEach(({ reject }) => reject(new Error(`${file} ended: ${code ?? signal}`))),
  );
  return {
    /**
     * One call at a time.
     *
     * @param {string} name
     * @param {unknown[]} args
     * @returns {Promise<any>}
     */
    call: (name, ...args) =>
      new Promise((resolve, reject) => {
        waiting.push({ resolve, reject });
        child.send({ name, args });
      }),
    async stop() {
      child.kill();
      await exited;
    },
  };
}

/** @param {Record<string, (...args: any[]) => unknown>} functions */
function serve(functions) {
  process.on('disconnect', () => process.exit());
  process.on('message', async (/** @type {any} */ { name, args }) => {
    try {
      process.send?.({ value: await functions[name](...args) });
    } catch (error) {
      process.send?.({ error });
    }
  });
}

module.exports = { serve, startChild };
