'use strict';

// The options that take a worker to each topology: by URL, or on a client of its own.

const ioredis = require('ioredis');
const nodeRedis = require('redis');
const { IOREDIS_OPTIONS } = require('../support/servers/twemproxy');

const RECONNECT_MS = 50;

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

module.exports = { openStore };
