'use strict';

// The options that take a worker to each topology: by URL, or on a client of its own.

const ioredis = require('ioredis');
const nodeRedis = require('redis');
const { RECOVERY_MS } = require('./checks');
const { IOREDIS_OPTIONS } = require('../support/servers/twemproxy');

const RECONNECT_MS = 50;
/** A command that is lost for good must not excuse all that follows. */
const LONGEST_LATENESS_MS = 5000;

const retry = () => RECONNECT_MS;
const socket = { reconnectStrategy: retry };

const addressesIn = (url) =>
  [...url.matchAll(/([\d.]+):(\d+)/g)].map(([, host, port]) => ({ host, port: Number(port) }));
const nameIn = (url) => url.split('/').at(-1);

const IOREDIS = {
  single: (url) => new ioredis.Redis(url, { retryStrategy: retry }),
  twemproxy: (url) => new ioredis.Redis(url, { retryStrategy: retry, ...IOREDIS_OPTIONS }),
  cluster: (url) => new ioredis.Cluster(addressesIn(url), { clusterRetryStrategy: retry }),
  sentinel: (url) =>
    new ioredis.Redis({
      name: nameIn(url),
      sentinels: addressesIn(url),
      failoverDetector: true,
      retryStrategy: retry,
      sentinelRetryStrategy: retry,
    }),
};

const NODE_REDIS = {
  single: (url) => nodeRedis.createClient({ url, socket }),
  twemproxy: (url) => nodeRedis.createClient({ url, socket, RESP: 2, disableClientInfo: true }),
  cluster: (url) =>
    nodeRedis.createCluster({
      rootNodes: addressesIn(url).map((address) => ({ socket: address })),
      defaults: { socket },
    }),
  sentinel: (url) =>
    nodeRedis.createSentinel({ name: nameIn(url), sentinelRootNodes: addressesIn(url) }),
};

async function openStore(way, topology, url) {
  if (way === 'url') return { redisUrl: url };
  const client = (way === 'ioredis' ? IOREDIS : NODE_REDIS)[topology](url).on('error', () => {});
  if (way === 'node-redis') await client.connect();
  return { redisClient: client };
}

/**
 * Times a user's client. Returns a function that gives the start of the oldest command which the
 * client itself has sat on for most of the timeout, until less than a second ago.
 */
function watchClient(client, timeoutMs) {
  const commands = new Set();
  const name = client.evalSha ? 'evalSha' : 'evalsha';
  const send = client[name].bind(client);
  const isLate = ({ from, to = Date.now() }) => to - from > 0.9 * timeoutMs;
  client[name] = async (...args) => {
    const command = { from: Date.now() };
    commands.add(command);
    return send(...args).finally(() => {
      command.to = Date.now();
      if (isLate(command)) setTimeout(() => commands.delete(command), RECOVERY_MS);
      else commands.delete(command);
    });
  };
  return () => {
    const [oldest] = commands;
    return oldest && isLate(oldest) && Date.now() - oldest.from < LONGEST_LATENESS_MS
      ? oldest.from
      : undefined;
  };
}

module.exports = { openStore, watchClient };
