'use strict';

// The chaos command is only as good as its checks, so they are shown to fail.

const { Windows, checkAudit, checkFailure, checkPending } = require('./checks');
const { Findings } = require('./findings');
const { wasStalled } = require('./stalls');

const kinds = (violations) => violations.map(({ kind }) => kind);
const span = (from, to, more) => ({ from, to, covers: (key) => key === 'a', ...more });
const admission = (at, cost, key = 'a') => ({ key, at, cost, windowMs: 500, limit: 40 });

describe('windows', () => {
  const full = admission(1000, 40);

  test.each([
    ['one unit too many', [admission(1499, 1)], [], 1],
    ['the next window', [admission(1500, 1)], [], 0],
    ['another key', [admission(1000, 1, 'b')], [], 0],
    ['a quota that a failover lost', [admission(1200, 40)], [span(990, 1010)], 0],
    ['more than was lost', [admission(1200, 41)], [span(990, 1010)], 1],
    ['a loss of later admissions', [admission(1200, 1)], [span(1001, 1010)], 1],
    ["another node's loss", [admission(1200, 1)], [span(0, 2000, { covers: () => false })], 1],
    ['an excess before a restart', [admission(1200, 1)], [span(0, 1301, { since: 1300 })], 1],
    ['a quota from each of two primaries', [admission(1200, 40)], [span(900, 2000)], 0],
    ['more than a quota from each', [admission(1200, 41)], [span(900, 2000)], 1],
  ])('%s', (_, later, losses, count) => {
    expect(new Windows().check([...later, full], Infinity, losses)).toHaveLength(count);
  });

  test('an excess over two rounds is found once, and old admissions are dropped', () => {
    const windows = new Windows();
    const rounds = [
      [[admission(1400, 1)], 900],
      [[full], 1300],
      [[], 1450],
      [[], 1900],
    ];
    expect(rounds.map((round) => windows.check(...round, []).length)).toEqual([0, 0, 1, 0]);
    expect(windows.size).toBe(0);
  });
});

const audit = (more) => ({
  key: 'a',
  story: 'limit(2)',
  calls: [{ from: 900, to: 1000 }],
  to: 1000,
  chargedBy: 1000,
  used: [2],
  usedEarlier: [0, 2],
  blocked: [false],
  ...more,
});

test.each([
  ['an admission charged once', {}, {}, [], []],
  ['a lost reply', { used: [0, 2] }, {}, [], []],
  ['a call that never ran', { used: [0, 2] }, { used: 0 }, [], []],
  ['a double charge', {}, { used: 4 }, [], ['wrong charge']],
  ['a free admission', {}, { used: 0 }, [], ['wrong charge']],
  ['a lost refund or reset', { used: [0] }, {}, [], ['wrong charge']],
  ['a charge after the timeout', { used: [0, 2] }, { chargedAt: 1010 }, [], ['late charge']],
  ['a lost block', { blocked: [true] }, {}, [], ['wrong block']],
  ['a lost unblock', {}, { blocked: true }, [], ['wrong block']],
  ['one part charged without the other', {}, { twinUsed: 0 }, [], ['not atomic']],
  ['an admission that a failover lost', {}, { used: 0 }, [span(950, 960)], []],
  ['a double charge in a failover', {}, { used: 4 }, [span(950, 960)], ['wrong charge']],
  [
    'a refund lost in the outage after a failover',
    { used: [0], calls: [span(800, 801), span(990, 991)] },
    {},
    [span(950, 960)],
    ['wrong charge'],
  ],
  ['losing what was replicated', {}, { used: 0 }, [span(1001, 1100)], ['wrong charge']],
  ["another node's loss", { key: 'b' }, { used: 0 }, [span(950, 960)], ['wrong charge']],
])('audit: %s', (_, told, seen, losses, expected) => {
  const observation = { used: 2, blocked: false, ...seen };
  expect(kinds(checkAudit(audit(told), observation, losses))).toEqual(expected);
});

const failure = (more) => ({
  keys: ['a'],
  way: 'url',
  call: 'limit was degraded',
  from: 5000,
  to: 6000,
  ...more,
});

test.each([
  ['with no outage', {}, [], 1],
  ['in an outage', {}, [span(5500, 7000)], 0],
  ['just after one', {}, [span(3000, 4000)], 0],
  ['too long after one', {}, [span(3000, 3999)], 1],
  ['before one', {}, [span(6001, 7000)], 1],
  ["on another node's key", { keys: ['b'] }, [span(5500, 7000)], 1],
  ['with one part on the node', { keys: ['b', 'a'] }, [span(5500, 7000)], 0],
  ['by URL, once only clients lag', {}, [span(0, 7000, { usersClientsOnly: true })], 1],
  ['on a client that lags', { way: 'ioredis' }, [span(0, 7000, { usersClientsOnly: true })], 0],
])('a degraded result %s', (_, call, outages, count) => {
  expect(checkFailure(failure(call), outages)).toHaveLength(count);
});

test('a call that never settles is found', () => {
  expect([checkPending(0, 5000), checkPending(0, 61_000)].map(kinds)).toEqual([[], ['unsettled']]);
});

test.each([
  ['got no turn', 1, 300, true],
  ['was busy on a shared processor', 200, 300, false],
  ['was frozen or idle', 0, 0, false],
])('a process that %s', (_, ranMs, waitedMs, expected) => {
  expect(wasStalled({ ranMs: 0, waitedMs: 0 }, { ranMs, waitedMs }, 250)).toBe(expected);
});

test('a review names the fault, and a stall leaves only degraded results unjudged', async () => {
  const lines = [];
  const auditor = { observe: async () => ({ used: 4, blocked: false }) };
  const findings = new Findings(
    () => auditor,
    (line) => lines.push(line),
  );
  findings.beginFault('reshard', 0);
  const now = Date.now();
  findings.addStall({ name: 'Redis', from: now, to: now + 300 });
  await findings.review([
    {
      admissions: [admission(now, 41)],
      audits: [audit({ to: now })],
      failures: [failure({ from: now, to: now }), failure({ from: now + 2000, to: now + 2000 })],
      errors: ['a first call was denied'],
      calls: {},
      oldestPending: now + 1,
    },
  ]);
  expect(findings.violations).toEqual({
    'over the limit': 1,
    'degraded on a healthy Redis': 1,
    'wrong charge': 1,
    'wrong answer': 1,
  });
  expect(findings.totals.unjudged).toBe(1);
  expect(lines.filter((line) => line.includes('VIOLATION [reshard]'))).toHaveLength(4);
  expect(lines.filter((line) => /STALL|UNJUDGED/.test(line))).toHaveLength(2);
});
