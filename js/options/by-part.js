'use strict';

// Arguments of a combination that may be given for each of its parts.

const { invalidArgument } = require('../errors');
const { isRecord } = require('./input');
const { readUnits } = require('./policy');

/** @param {string[]} names */
const list = (names) => names.map((name) => JSON.stringify(name)).join(', ');

/**
 * @param {Record<string, unknown>} values
 * @param {string} what
 * @param {string[]} names
 */
function inOrder(values, what, names) {
  if (Symbol.iterator in values) throw invalidArgument(`${what} must be a plain object`);
  for (const name in values) {
    if (names.includes(name)) continue;
    throw invalidArgument(
      `${what} names ${JSON.stringify(name)}, but the parts are ${list(names)}`,
    );
  }
  return names.map((name) => (Object.hasOwn(values, name) ? values[name] : undefined));
}

/**
 * Other fields are let by, so that an object such as a user's record can serve.
 *
 * @param {unknown} identifiers
 * @param {string} name
 */
function identifierFor(identifiers, name) {
  return isRecord(identifiers) ? identifiers[name] : identifiers;
}

/**
 * @param {unknown} units One number for every part, or numbers by part.
 * @param {string} what
 * @param {number} lowest
 * @param {string[]} names
 * @returns {(number | undefined)[]} Nothing for a part that isn't named.
 */
function unitsByPart(units, what, lowest, names) {
  if (!isRecord(units)) return Array(names.length).fill(readUnits(units, what, lowest));
  return inOrder(units, what, names).map((value, index) =>
    value === undefined ? undefined : readUnits(value, `${what}.${names[index]}`, lowest),
  );
}

/**
 * @param {unknown} maxRequests
 * @param {string[]} names
 */
function overridesByPart(maxRequests, names) {
  if (isRecord(maxRequests)) return inOrder(maxRequests, 'maxRequests', names);
  throw invalidArgument(`maxRequests must say which part it is for, by name: ${list(names)}`);
}

module.exports = { identifierFor, overridesByPart, unitsByPart };
