'use strict';

// The faults. Each resolves when it is over, having declared the outages and losses that
// docs/operations.md allows it. One that declares none leaves Redis healthy.

const { once } = require('node:events');
const { Redis } = require('ioredis');
const { untilInSync } = require('../support/servers/topologies');
const { eventually, sleep } = require('../support/wait');
const { serversOf, slotOf } = require('./stages');

/** @import { Span } from './checks' */
/** @import { Shard, Stage } from './stages' */
/** @import { RedisServer } from '../support/servers/server' */

/**
 * @typedef {object} Scene
 * @property {Stage} stage
 * @property {Shard} shard The one to disturb.
 * @property {(below: number) => number} random
 * @property {number} timeoutMs
 * @property {string[]} busyKeys
 * @property {Span[]} outages
 * @property {Span[]} losses
 * @property {() => Promise<void>} burst
 */

/** @typedef {Record<string, (scene: Scene) => Promise<unknown>>} Faults */

const LONGEST_FREEZE_MS = 2000;
/** For a client that moves only when the sentinels announce the change. */
const FOLLOW_SENTINELS_MS = 1000;
const USERS_CLIENTS_MS = 2000;
/** A sentinel that was stalled does nothing for 30 s. */
const LONGEST_FAILOVER_MS = 90_000;

/**
 * Declares an outage of the shard, from a time until now.
 *
 * @param {Scene} scene
 * @param {number} from
 * @param {Partial<Span>} [more]
 */
function outageSince({ stage, shard, outages }, from, more) {
  const covers = stage.isOneEndpoint ? () => true : stage.keysOf(shard);
  outages.push({ from, to: Date.now(), covers, ...more });
}

/**
 * @param {(scene: Scene) => Promise<unknown>} fault
 * @returns {(scene: Scene) => Promise<void>}
 */
const asOutage = (fault) => async (scene) => {
  const from = Date.now();
  await fault(scene);
  outageSince(scene, from);
  // node-redis's Sentinel client sleeps for a second after each try to connect that fails.
  if (scene.stage.sentinels) await waitForUsersClients(scene, from);
};

/**
 * After a failover, a user's client connects anew in its own time.
 *
 * @param {Scene} scene
 * @param {number} from
 */
async function waitForUsersClients(scene, from) {
  await sleep(USERS_CLIENTS_MS);
  outageSince(scene, from, { usersClientsOnly: true });
}

/** @param {RedisServer} server */
const isPrimary = async (server) => (await server.info('replication')).role === 'master';

/**
 * Returns a time before which the replica has everything.
 *
 * @param {RedisServer} primary
 * @param {RedisServer} replica
 */
async function replicatedUntil(primary, replica) {
  await untilInSync(replica);
  const time = Date.now();
  const offset = Number((await primary.info('replication')).master_repl_offset);
  await eventually(
    async () => Number((await replica.info('replication')).slave_repl_offset) >= offset,
  );
  return time;
}

/**
 * Waits until every cluster node or sentinel that is running names the replica, and swaps the roles.
 *
 * @param {Scene} scene
 */
async function untilPromoted({ stage, shard }) {
  const { primary, replica } = /** @type {Required<Shard>} */ (shard);
  const { port } = stage.linkTo(replica);
  /** @param {RedisServer} witness */
  async function agrees({ admin, isSentinel }) {
    if (!isSentinel) return (await admin.cluster('SLOTS')).some((range) => range[2][1] === port);
    const address = await admin.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', `${stage.name}`);
    return Number(/** @type {string[]} */ (address)[1]) === port;
  }
  for (const witness of (stage.sentinels ?? serversOf(stage)).filter(({ child }) => child))
    await eventually(() => agrees(witness), LONGEST_FAILOVER_MS);
  Object.assign(shard, { primary: replica, replica: primary });
}

/**
 * The sentinels would do this too, but only after ten seconds.
 *
 * @param {Scene} scene
 */
async function rejoin({ stage, shard }) {
  const { primary, replica } = /** @type {Required<Shard>} */ (shard);
  if (stage.sentinels) await replica.admin.replicaof(primary.host, stage.linkTo(primary).port);
  await untilInSync(replica);
}

/**
 * A sentinel that still takes the replica for a stray primary would undo its promotion.
 *
 * @param {Stage} stage
 */
async function untilSentinelsAreSettled({ sentinels = [], name = '' }) {
  for (const { admin } of sentinels) {
    await eventually(async () => {
      const replicas = String(await admin.call('SENTINEL', 'REPLICAS', name));
      return /flags,slave,.*role-reported,slave,.*master-link-status,ok/.test(replicas);
    }, LONGEST_FAILOVER_MS);
  }
}

/** @type {Faults} */
const EVERYWHERE = {
  burst: ({ burst }) => burst(),

  async 'slow link'({ stage, shard, random, timeoutMs }) {
    const link = stage.linkTo(shard.primary);
    link.delayMs = Math.min(300, timeoutMs * (0.1 + random(20) / 100));
    await sleep(1000 + random(1500));
    link.delayMs = 0;
  },

  'flush scripts': ({ shard }) => shard.primary.admin.script('FLUSH'),

  freeze: asOutage(async ({ shard, random, timeoutMs }) => {
    shard.primary.freeze();
    await sleep(Math.min(LONGEST_FREEZE_MS, timeoutMs / 2 + random(1.5 * timeoutMs)));
    shard.primary.thaw();
  }),

  'freeze and cut': asOutage(async ({ stage, shard, random }) => {
    shard.primary.freeze();
    await sleep(50 + random(LONGEST_FREEZE_MS / 2));
    stage.linkTo(shard.primary).cut();
    await sleep(random(LONGEST_FREEZE_MS / 2));
    shard.primary.thaw();
  }),

  cut: asOutage(async ({ stage, shard }) => stage.linkTo(shard.primary).cut()),

  'lose replies': asOutage(async ({ stage, shard, random }) => {
    const link = stage.linkTo(shard.primary);
    for (let lost = 0; lost < 10; lost++) {
      link.losesNextReply = true;
      await sleep(5 + random(40));
    }
    link.losesNextReply = false;
  }),
};

/** @type {Faults} */
const WITHOUT_REPLICAS = {
  restart: asOutage(async ({ shard: { primary }, random }) => {
    const client = new Redis(primary.url, { retryStrategy: null });
    await Promise.all([
      primary.child && once(primary.child, 'exit'),
      client.shutdown('SAVE').catch(() => {}),
    ]);
    await sleep(random(2000));
    await primary.start();
  }),

  'restart empty': asOutage(async ({ stage, shard, random, losses }) => {
    const since = Date.now();
    await shard.primary.kill();
    losses.push({ from: -Infinity, to: Date.now(), since, covers: stage.keysOf(shard) });
    shard.primary.dropSnapshot();
    await sleep(random(2000));
    await shard.primary.start();
  }),
};

/** @type {Faults} */
const WITH_REPLICAS = {
  async 'kill primary'(scene) {
    const { stage, shard, random, losses } = scene;
    const { primary, replica } = /** @type {Required<Shard>} */ (shard);
    await untilSentinelsAreSettled(stage);
    const from = await replicatedUntil(primary, replica);
    await sleep(random(50));
    const since = Date.now();
    await primary.kill();
    losses.push({ from, to: Date.now(), since, covers: stage.keysOf(shard) });
    await untilPromoted(scene);
    outageSince(scene, since);
    await primary.start();
    await rejoin(scene);
    await waitForUsersClients(scene, since);
  },
};

/** @type {Faults} */
const ON_A_CLUSTER = {
  async 'planned failover'(scene) {
    const { primary, replica } = /** @type {Required<Shard>} */ (scene.shard);
    await replicatedUntil(primary, replica);
    const from = Date.now();
    // Redis gives up an attempt after 5 s.
    await eventually(async () => {
      await replica.admin.cluster('FAILOVER');
      return eventually(() => isPrimary(replica), 6000);
    }, LONGEST_FAILOVER_MS);
    await eventually(async () => !(await isPrimary(primary)));
    // Redis 6.2 holds the old primary's calls for 10 s. Later versions let them go by themselves.
    await primary.admin.client('UNPAUSE');
    // Redis pauses writes meanwhile, usually for a few milliseconds.
    if (Date.now() - from > scene.timeoutMs / 2) outageSince(scene, from);
    await untilPromoted(scene);
    await rejoin(scene);
  },

  async reshard({ stage: { shards, owners = [] }, random, busyKeys }) {
    for (let moved = 0; moved < 8; moved++) {
      const slot = slotOf(busyKeys[random(busyKeys.length)]);
      const others = shards.filter((shard) => shard !== owners[slot]);
      const target = others[random(others.length)];
      const [from, to] = [owners[slot].primary, target.primary];
      const [fromId, toId] = [await from.admin.cluster('MYID'), await to.admin.cluster('MYID')];
      await to.admin.cluster('SETSLOT', slot, 'IMPORTING', fromId);
      await from.admin.cluster('SETSLOT', slot, 'MIGRATING', toId);
      for (let keys; (keys = await from.admin.cluster('GETKEYSINSLOT', slot, 100)).length > 0;) {
        await sleep(random(20));
        await from.admin.call('MIGRATE', to.host, to.port, '', 0, 30_000, 'KEYS', ...keys);
      }
      for (const { admin } of new Set([to, from, ...shards.map(({ primary }) => primary)]))
        await admin.cluster('SETSLOT', slot, 'NODE', toId);
      owners[slot] = target;
      // Moves in quick succession would race each other's epochs.
      await eventually(async () => {
        const epochs = await Promise.all(
          shards.map(({ primary }) => primary.admin.cluster('INFO')),
        );
        return new Set(epochs.map((info) => /current_epoch:\d+/.exec(info)?.[0])).size === 1;
      });
    }
  },
};

/** @type {Faults} */
const BEHIND_SENTINEL = {
  async 'planned failover'(scene) {
    const { stage, shard, losses } = scene;
    const { primary, replica } = /** @type {Required<Shard>} */ (shard);
    const { sentinels = [], name = '' } = stage;
    await untilSentinelsAreSettled(stage);
    const from = await eventually(async () => {
      const time = await replicatedUntil(primary, replica);
      await sentinels[0].admin.call('SENTINEL', 'FAILOVER', name);
      return time;
    }, LONGEST_FAILOVER_MS);
    await untilPromoted(scene);
    // Both servers take calls until every client has followed. The sentinels close connections.
    losses.push({ from, to: Date.now() + FOLLOW_SENTINELS_MS, covers: stage.keysOf(shard) });
    outageSince(scene, from);
    // The old one stays writable for longer, to show up a client that has not followed.
    await sleep(2 * FOLLOW_SENTINELS_MS);
    await rejoin(scene);
    await waitForUsersClients(scene, from);
  },
};

/** @type {Record<string, Faults>} */
const FAULTS = {
  single: { ...EVERYWHERE, ...WITHOUT_REPLICAS },
  twemproxy: { ...EVERYWHERE, ...WITHOUT_REPLICAS },
  cluster: { ...EVERYWHERE, ...WITH_REPLICAS, ...ON_A_CLUSTER },
  sentinel: { ...EVERYWHERE, ...WITH_REPLICAS, ...BEHIND_SENTINEL },
};

/**
 * Follows a failover that the run did not start, as after a long stall. Says if there was one.
 *
 * @param {Scene} scene
 * @param {number} from When the roles were last seen to be right.
 */
async function followUnplannedFailover(scene, from) {
  const { stage, shard, losses } = scene;
  if (!shard.replica || !(await isPrimary(shard.replica))) return false;
  await untilPromoted(scene);
  await rejoin(scene);
  losses.push({ from, to: Date.now(), covers: stage.keysOf(shard) });
  outageSince(scene, from);
  return true;
}

module.exports = { FAULTS, followUnplannedFailover };
