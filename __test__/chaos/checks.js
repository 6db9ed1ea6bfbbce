'use strict';

// What must hold of a recorded history. Each check returns what is wrong with it.

const { AUDITED, CONTESTED } = require('./plan');

/** @typedef {{ key: number, cost: number, resetTime: number }} Admission */
/** @typedef {{ id: string, cost: number, settledAt: number, remaining: number | undefined }} Audit */

/**
 * @typedef {object} History
 * @property {Admission[]} admissions Those that Redis made.
 * @property {Audit[]} audits
 * @property {string[]} errors
 * @property {number} calls
 * @property {number} degraded
 * @property {number} longestWait
 */

/** A script that starts just before its deadline may end just after it. */
const CLOCK_GRAIN_MS = 2;

/** @param {Admission[]} admissions */
function checkWindows(admissions) {
  const sorted = admissions.toSorted((a, b) => a.key - b.key || a.resetTime - b.resetTime);
  const problems = [];
  let [oldest, used] = [0, 0];
  for (const { key, cost, resetTime } of sorted) {
    while (
      sorted[oldest].key !== key ||
      sorted[oldest].resetTime <= resetTime - CONTESTED.windowSize * 1000
    ) {
      used -= sorted[oldest++].cost;
    }
    used += cost;
    if (used > CONTESTED.maxRequests)
      problems.push(`Key ${key} admitted ${used} units in one window`);
  }
  return problems;
}

/**
 * @param {Audit} audit
 * @param {number} used What Redis holds for the audit's identifier.
 * @param {number | undefined} chargedAt
 */
function checkAudit({ id, cost, settledAt, remaining }, used, chargedAt) {
  const admitted = remaining !== undefined;
  if (used !== cost && (admitted || used !== 0))
    return [`${id} cost ${cost} but was charged ${used}`];
  if (admitted && remaining !== AUDITED.maxRequests - cost)
    return [`${id} was told that ${remaining} remain`];
  if (chargedAt && chargedAt > settledAt + CLOCK_GRAIN_MS)
    return [
      `${id} was charged ${chargedAt - settledAt} ms after it was ${admitted ? 'allowed' : 'given up'}`,
    ];
  return [];
}

module.exports = { checkAudit, checkWindows };
