'use strict';

// The script's short cuts must answer as its rules do. Redis 6 has only the rules, so there these
// tests show that the rules handle copies of a step.

const { startRedis } = require('../support/servers/server');
const { range, useShared } = require('../support/limiters');
const { seeded } = require('../support/random');
const { SCRIPT, loadWithClock, withoutShortCuts } = require('../support/scripts');

/** So far ahead that Redis expires nothing by itself. */
const START = 4_102_444_800_000;

const policy = (...windows) => [
  ...[0, 0, windows.length],
  ...windows.flatMap(([label, limit]) => [label, limit, `w${label}`]),
  ...[1000, 7],
];
const POLICIES = {
  requests: policy([2000, 12]),
  tokens: policy([2000, 60]),
  tiers: policy([500, 4], [2000, 12]),
  streams: policy(['h2000', 6]),
  billed: policy([`${START}-${START + 86_400_000}`, 150]),
};
const NAMES = Object.keys(POLICIES);

const redis = useShared(startRedis);
beforeEach(() => redis.current.admin.flushall());

let ids = 0;
const nextId = () => `5000000000${String(++ids).padStart(7, '0')}00`;

/** A key is its policy's name and a number. */
async function open(script, prefix) {
  const run = await loadWithClock(redis.current.admin, script);
  return async (time, { verb, calls = 1, names, steps }) => {
    const keys = steps.flatMap(({ users }) => names.map((name, at) => prefix + name + users[at]));
    const args = [
      ...[0, 'server', NAMES.length, ...Object.values(POLICIES).flat()],
      ...[verb, steps.length, calls, 0, names.length],
      ...[...names.map((name) => NAMES.indexOf(name) + 1), steps[0].extra?.length ?? 0],
      ...steps.flatMap(({ id, amounts, extra = [] }) => [id, ...amounts, ...extra]),
    ];
    return (await run(START + time, keys, args)).slice(1);
  };
}

function randomTakes({ below }) {
  const chosen = NAMES.filter(() => below(3) === 0);
  const names = chosen.length > 0 ? chosen : ['tokens'];
  const calls = names.length === 1 && names[0] !== 'streams' && below(3) === 0 ? 3 : 1;
  const reserves = calls === 1 && names.join() === 'tokens' && below(2) === 0;
  const steps = range(1 + below(3)).map(() => ({
    id: (reserves ? 'r' : '') + nextId(),
    users: names.map(() => below(2)),
    amounts: names.map((name) => (name === 'tokens' ? 1 + below(6) : 1)),
  }));
  return { verb: 'take', calls, names, steps };
}

/** Settlements for the receipts and holds that these takes asked for. */
function settlementsOf({ names, steps }, cost) {
  const part = names.includes('streams') ? names.indexOf('streams') : 0;
  return {
    verb: 'settle',
    names: [names[part]],
    steps: steps.map(({ id, users, amounts }) => ({
      id: `r${id.slice(-19)}`,
      users: [users[part]],
      amounts: [names[part] === 'streams' ? 0 : cost],
      extra: [amounts[part]],
    })),
  };
}

test.each(range(6))('random steps and their copies get the same answers, seed %i', async (seed) => {
  const random = seeded(seed);
  const [short, long] = [await open(SCRIPT, 'a:'), await open(withoutShortCuts(), 'b:')];
  const outcomes = new Set();
  let [time, takes] = [0, randomTakes(random)];
  for (let turn = 0; turn < 400; turn++) {
    time += random.below(120);
    const choice = random.below(5);
    if (choice < 3) takes = randomTakes(random);
    const group = choice < 4 ? takes : settlementsOf(takes, random.below(8));
    const answers = await short(time, group);
    expect({ turn, answers }).toEqual({ turn, answers: await long(time, group) });
    for (const answer of answers) outcomes.add(`${group.verb} ${answer[0]?.[1] ?? answer > 0}`);
  }
  expect([...outcomes]).toEqual(
    expect.arrayContaining(['take 0', 'take 1', 'take true', 'settle true', 'settle false']),
  );
});

test.each([
  ['are new', undefined],
  ['are in use', 500],
  ['are due for upkeep', 1000],
])('a copy that only its last key knows leaves the others alone if they %s', async (_, time) => {
  const [send, { admin }] = [await open(SCRIPT, ''), redis.current];
  const take = (names, id) => ({
    verb: 'take',
    names,
    steps: [{ id, users: names.map(() => 0), amounts: names.map((n) => (n === 'tokens' ? 5 : 1)) }],
  });
  const others = ['tokens', 'streams', 'tiers'];
  const stored = () =>
    Promise.all(
      [...others, 'requests'].map((name) => admin.zrange(`${name}0`, 0, -1, 'WITHSCORES')),
    );
  if (time) await send(0, take(others, nextId()));
  const id = nextId();
  await send(time ?? 0, take(['requests'], id));
  const before = await stored();
  const answers = await send(time ?? 0, take([...others, 'requests'], id));
  expect(answers.map(([[calls, outcome]]) => [calls, outcome])).toEqual(Array(4).fill([1, 1]));
  expect(await stored()).toEqual(before);
});

test('a copy that comes after the clock has stepped back leaves its entry as it was', async () => {
  const [send, { admin }] = [await open(SCRIPT, ''), redis.current];
  const take = (id) => ({
    verb: 'take',
    names: ['tokens'],
    steps: [{ id, users: [0], amounts: [2] }],
  });
  const id = nextId();
  await send(0, take(nextId()));
  await send(400, take(id));
  const before = await admin.zrange('tokens0', 0, -1, 'WITHSCORES');
  await send(100, take(id));
  expect(await admin.zrange('tokens0', 0, -1, 'WITHSCORES')).toEqual(before);
});

test('a key whose upkeep finds many entries stays plain, and loses just those', async () => {
  const { admin } = redis.current;
  const run = await loadWithClock(admin);
  const take = async (time) =>
    (await run(START + time, ['a'], [0, 10_000, 0, 1, 10_000, 1000, nextId()]))[1];
  for (let nth = 0; nth < 300; nth++) await take(nth);
  expect([await take(2000), await take(10_199)]).toEqual([300, 101]);
  expect(await admin.zcard('a')).toBe(102);
});

test('a copy of a run finds the entries that it made while the key was plain', async () => {
  const send = await open(SCRIPT, '');
  const take = (calls, id, amount) =>
    send(0, {
      verb: 'take',
      calls,
      names: ['tokens'],
      steps: [{ id, users: [0], amounts: [amount] }],
    });
  const id = nextId();
  await take(3, id, 1);
  await take(1, nextId(), 5);
  await take(3, id, 1);
  expect(await take(1, nextId(), 1)).toEqual([8]);
});
