'use strict';

/**
 * The count that a counter would show after this decision: above the limit only for a denial.
 *
 * @param {import('../../index').RateLimitResult} result
 */
const hitsOf = ({ allowed, limit, remaining }) =>
  allowed ? Math.max(1, limit - remaining) : limit + 1;

module.exports = { hitsOf };
