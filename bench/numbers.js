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

/**
 * Where the true median lies, with about 95% confidence given six values or more (a sign test).
 *
 * @param {number[]} values
 */
function medianRange(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const outside = Math.max(
    0,
    Math.round((values.length - 1.96 * Math.sqrt(values.length)) / 2) - 1,
  );
  return [sorted[outside], sorted[values.length - 1 - outside]];
}

/** @param {number[]} values */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** @param {number} value */
const figure = (value) => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

/**
 * @param {string[]} head
 * @param {string[][]} rows
 */
const table = (head, rows) =>
  [head, head.map(() => '---'), ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n');

module.exports = { figure, median, medianRange, quantile, sum, table };
