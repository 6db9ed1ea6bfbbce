'use strict';

/**
 * @param {Iterable<number>} values
 * @param {number} share
 */
function quantile(values, share) {
  const sorted = Float64Array.from(values).sort();
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * share))];
}

/** @param {number[]} values */
const median = (values) => quantile(values, 0.5);

/** @param {number} value */
const figure = (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

/**
 * @param {string[]} head
 * @param {string[][]} rows
 */
const table = (head, rows) =>
  [head, head.map(() => '---'), ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n');

module.exports = { figure, median, quantile, table };
