'use strict';

// The ways to a Redis. Each gives `{ options, stop }`, where `options` goes to createRateLimiter.

const ioredis = { 5: require('ioredis5'), 6: require('ioredis') };
const nodeRedis = { 4: require('redis4'), 5: require('redis5'), 6: require('redis') };

const ignore = () => {};

const byUrl = (redisUrl, more) => ({ options: { redisUrl, ...more }, stop: ignore });

function fromIoredis(client) {
  client.on('error', ignore);
  return { options: { redisClient: client }, stop: () => client.disconnect() };
}

/** It is left connecting, as in an app that doesn't wait for Redis to start. */
function fromNodeRedis(client) {
  const connected = client.on('error', ignore).connect().catch(ignore);
  const stop = async () => {
    if (client.isOpen !== false) await (client.destroy ?? client.disconnect).call(client);
  };
  return { options: { redisClient: client }, connected, stop };
}

const QUICK_RETRY = 50;

const onIoredis = (url, options, version = 6) =>
  fromIoredis(
    new ioredis[version].Redis(url, {
      retryStrategy: () => QUICK_RETRY,
      disconnectTimeout: 0,
      ...options,
    }),
  );

const onNodeRedis = (url, options, version = 6) =>
  fromNodeRedis(
    nodeRedis[version].createClient({
      url,
      socket: { reconnectStrategy: () => QUICK_RETRY },
      ...options,
    }),
  );

const WAYS = [
  ['a URL', (url) => byUrl(url)],
  ['ioredis', (url) => onIoredis(url)],
  ['node-redis', (url) => onNodeRedis(url)],
];

module.exports = {
  WAYS,
  byUrl,
  fromIoredis,
  fromNodeRedis,
  ioredis,
  nodeRedis,
  onIoredis,
  onNodeRedis,
};
