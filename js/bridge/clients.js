'use strict';

// Users' ioredis and node-redis clients, behind one shape. Nothing here changes a client.

const { randomUUID } = require('node:crypto');
const { invalidOption } = require('../errors');

/**
 * @typedef {object} Client
 * @property {string} address Where it connects, as a URL, or else a name for the client itself.
 * @property {string} keyPrefix
 * @property {boolean} isCluster
 * @property {(words: string[]) => Promise<unknown>} run Takes a whole EVAL or EVALSHA command.
 * @property {(slot: number) => string | undefined} nodeOf
 * @property {() => boolean} isReady
 * @property {() => unknown} quit Waits for replies that are due.
 * @property {() => unknown} destroy
 */

/** @type {WeakMap<object, string>} */
const names = new WeakMap();

/** @param {object} client */
function nameOf(client) {
  const name = names.get(client) ?? randomUUID();
  names.set(client, name);
  return name;
}

/** @param {{ path?: string, host?: string, port?: number }} socket */
function urlOf({ path, host = 'localhost', port = 6379 }, database = 0) {
  return `${path ?? `${host.includes(':') ? `[${host}]` : host}:${port}`}?db=${database}`;
}

/**
 * @param {any} client
 * @returns {Client}
 */
function adaptIoredis(client) {
  const { options = {}, isCluster = false } = client;
  const address = options.sentinels
    ? `redis+sentinel:///${options.name}?db=${options.db ?? 0}`
    : urlOf(options, options.db);
  return {
    address: isCluster ? nameOf(client) : address,
    keyPrefix: String(options.keyPrefix ?? ''),
    isCluster,
    run: ([name, ...words]) => (name === 'EVAL' ? client.eval(...words) : client.evalsha(...words)),
    nodeOf: (slot) => client.slots[slot]?.[0],
    isReady: () => client.status === 'ready',
    quit: () => client.quit(),
    destroy: () => client.disconnect(),
  };
}

/**
 * @param {any} client
 * @returns {Client}
 */
function adaptNodeRedis(client) {
  const { options } = client;
  const commands = options?.legacyMode ? client.v4 : client;
  return {
    address: options ? urlOf(options.socket ?? {}, options.database) : nameOf(client),
    // Only version 6 applies the option, and only there is it kept under this name.
    keyPrefix: String(client._keyPrefix ?? ''),
    isCluster: 'masters' in client,
    // sendCommand would skip keyPrefix, and differs between standalone, cluster and sentinel.
    run([name, script, keyCount, ...rest]) {
      const input = { keys: rest.splice(0, Number(keyCount)), arguments: rest };
      return name === 'EVAL' ? commands.eval(script, input) : commands.evalSha(script, input);
    },
    nodeOf: (slot) => client.slots[slot]?.master.address,
    isReady: () => client.isReady ?? client.isOpen,
    quit: () => (client.close ? client.close() : commands.quit()),
    destroy: () => (client.destroy ? client.destroy() : client.disconnect()),
  };
}

/** @param {any} client */
function adaptClient(client) {
  if (typeof client.evalSha === 'function') return adaptNodeRedis(client);
  if (typeof client.evalsha === 'function') return adaptIoredis(client);
  const advice = typeof client.then === 'function' ? ', not a promise: await it' : '';
  throw invalidOption(`redisClient must be an ioredis or node-redis client${advice}`);
}

module.exports = { adaptClient };
