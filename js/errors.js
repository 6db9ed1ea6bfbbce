'use strict';

/** @import { ErrorCode, RateLimitError } from '../index' */

/**
 * @param {ErrorCode} code
 * @param {string} message
 * @param {unknown} [cause]
 * @returns {RateLimitError}
 */
function codedError(code, message, cause) {
  return Object.assign(new Error(message, cause === undefined ? undefined : { cause }), { code });
}

/** @param {string} message */
const invalidOption = (message) => codedError('ERR_RATE_LIMIT_INVALID_OPTION', message);

/** @param {string} message */
const invalidArgument = (message) => codedError('ERR_RATE_LIMIT_INVALID_ARGUMENT', message);

/** @param {string} message */
const invalidIdentifier = (message) => codedError('ERR_RATE_LIMIT_INVALID_IDENTIFIER', message);

const closedError = () => codedError('ERR_RATE_LIMIT_CLOSED', 'The limiter is disconnected');

/** @param {unknown} thrown */
function messageOf(thrown) {
  const { message, code } = Object(thrown);
  return String(message || code || thrown);
}

/**
 * @param {string} code
 * @param {string} message
 */
function warn(code, message) {
  process.emitWarning(message, { type: 'RateLimitWarning', code: `RATE_LIMIT_${code}` });
}

/**
 * Runs users' code where nobody is left to hand its error to.
 *
 * @param {string} name
 * @param {() => unknown} callback
 */
async function warnIfItFails(name, callback) {
  try {
    await callback();
  } catch (error) {
    warn('CALLBACK_FAILED', `${name} failed: ${messageOf(error)}`);
  }
}

module.exports = {
  closedError,
  codedError,
  invalidArgument,
  invalidIdentifier,
  invalidOption,
  messageOf,
  warn,
  warnIfItFails,
};
