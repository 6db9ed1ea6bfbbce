'use strict';

// The `credentials` option: the user's function, wrapped for the native side to ask.

const { messageOf } = require('../errors');
const { optionalFunction } = require('./input');

/** @import { CredentialsRequest } from '../../native/binding' */

/** @type {WeakMap<Function, number>} */
const ids = new WeakMap();
let lastId = 0;

/**
 * Made where it can capture nothing else, since the native side holds it for good.
 *
 * @param {WeakRef<() => unknown>} source
 */
function askerOf(source) {
  return async (/** @type {CredentialsRequest} */ request) => {
    // The native side is on the stack, and the user's code might call back into it.
    await undefined;
    try {
      const { username, password } = Object(await source.deref()?.());
      if (typeof password !== 'string' || password === '' || typeof (username ?? '') !== 'string') {
        throw new Error('it must return { username?, password }, as strings');
      }
      request.resolve(username || undefined, password);
    } catch (error) {
      request.reject(messageOf(error));
    }
  };
}

/** @param {unknown} credentials */
function readCredentials(credentials) {
  const source = optionalFunction(credentials ?? undefined, 'credentials');
  if (!source) return undefined;
  const id = ids.get(source) ?? ++lastId;
  ids.set(source, id);
  return { id, ask: askerOf(new WeakRef(source)), source };
}

module.exports = { readCredentials };
