'use strict';

// Several Redis processes working together.

const { HOST, startRedis } = require('./server');
const { eventually } = require('../wait');

/** @import { RedisServer } from './server' */

const SLOT_COUNT = 16384;
const QUICK_SYNC = ['repl-diskless-sync-delay 0', 'repl-ping-replica-period 1'];

/**
 * @param {number} count
 * @param {string[]} config
 */
async function startMany(count, config) {
  const servers = [];
  while (servers.length < count) servers.push(await startRedis(config));
  return servers;
}

/** @param {RedisServer[]} servers */
const stopAll = (servers) => Promise.all(servers.map((server) => server.stop()));

/** @param {RedisServer} replica */
const untilInSync = (replica) =>
  eventually(async () => (await replica.info('replication')).master_link_status === 'up');

/** Three primaries, each with a replica if asked. */
async function startCluster({ withReplicas = false } = {}) {
  const config = [
    'cluster-enabled yes',
    'cluster-node-timeout 1500',
    'cluster-require-full-coverage no',
    'cluster-replica-validity-factor 0',
  ];
  const nodes = await startMany(withReplicas ? 6 : 3, [...config, ...QUICK_SYNC]);
  const [primaries, replicas] = [nodes.slice(0, 3), nodes.slice(3)];
  const slots = Array.from({ length: SLOT_COUNT }, (_, slot) => slot);
  for (const [index, node] of nodes.entries()) {
    const share = slots.filter((slot) => Math.floor((slot * 3) / SLOT_COUNT) === index);
    if (share.length > 0) await node.admin.call('CLUSTER', 'ADDSLOTS', ...share);
    await node.admin.call('CLUSTER', 'SET-CONFIG-EPOCH', index + 1);
  }
  for (const [index, node] of nodes.entries()) {
    for (const other of nodes.slice(index + 1))
      await node.admin.call('CLUSTER', 'MEET', HOST, other.port);
  }
  for (const [index, replica] of replicas.entries()) {
    const id = await primaries[index].admin.cluster('MYID');
    await eventually(() => replica.admin.cluster('REPLICATE', id));
  }
  await Promise.all(replicas.map(untilInSync));
  await primaries[0].admin.ping();
  for (const { admin } of nodes) {
    await eventually(async () => {
      const known = String(await admin.cluster('NODES')).match(/slave/g)?.length ?? 0;
      const info = await admin.cluster('INFO');
      return (
        known === replicas.length &&
        /cluster_state:ok/.test(info) &&
        info.includes(`slots_ok:${SLOT_COUNT}`)
      );
    });
  }
  const url = `redis+cluster://${primaries.map(({ address }) => address).join(',')}`;
  return { nodes, primaries, replicas, url, stop: () => stopAll(nodes) };
}

/**
 * A primary, its replica, and three sentinels.
 *
 * @param {string[]} [sentinelConfig]
 * @param {(server: RedisServer) => Promise<number>} [announce] The port at which others reach it.
 */
async function startSentinel(sentinelConfig = [], announce = async ({ port }) => port) {
  const name = 'limits';
  const primary = await startRedis(QUICK_SYNC);
  const replica = await startRedis(QUICK_SYNC);
  const [primaryPort, replicaPort] = [await announce(primary), await announce(replica)];
  await primary.admin.config('SET', 'replica-announce-port', primaryPort);
  await replica.admin.config('SET', 'replica-announce-port', replicaPort);
  await replica.admin.replicaof(HOST, primaryPort);
  await untilInSync(replica);
  const sentinels = await startMany(3, [
    `sentinel monitor ${name} ${HOST} ${primaryPort} 2`,
    `sentinel down-after-milliseconds ${name} 1000`,
    `sentinel failover-timeout ${name} 3000`,
    ...sentinelConfig,
  ]);
  for (const sentinel of sentinels) {
    await eventually(async () =>
      /slaves=1,sentinels=3/.test((await sentinel.info('sentinel')).master0),
    );
  }
  const url = `redis+sentinel://${sentinels.map(({ address }) => address).join(',')}/${name}`;
  return {
    name,
    primary,
    replica,
    sentinels,
    url,
    stop: () => stopAll([...sentinels, replica, primary]),
  };
}

module.exports = { startCluster, startMany, startSentinel, stopAll, untilInSync };
