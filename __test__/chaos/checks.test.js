'use strict';

// The chaos command is only as good as its checks, so they are shown to fail.

const { checkAudit, checkWindows } = require('./checks');

test('a window over the limit is found, and a full one is not', () => {
  const history = (resetTime, key = 1) => [
    { key: 1, cost: 40, resetTime: 1000 },
    { key, cost: 1, resetTime },
  ];
  expect(
    [history(1499), history(1500), history(1000, 2)].map(
      (admissions) => checkWindows(admissions).length,
    ),
  ).toEqual([1, 0, 0]);
});

test.each([
  ['an admission charged once', 8, 2, 900, 0],
  ['a lost reply', undefined, 2, 900, 0],
  ['a call that never ran', undefined, 0, NaN, 0],
  ['a double charge', 8, 4, 900, 1],
  ['a free admission', 8, 0, NaN, 1],
  ['a wrong answer', 6, 2, 900, 1],
  ['a charge after the timeout', undefined, 2, 1010, 1],
])('%s', (_, remaining, used, chargedAt, problems) => {
  expect(
    checkAudit({ id: 'a', cost: 2, settledAt: 1000, remaining }, used, chargedAt),
  ).toHaveLength(problems);
});
