'use strict';

// A TCP relay in front of a real Redis, for a link that is slow or breaks.

const { once } = require('node:events');
const net = require('node:net');
const { HOST } = require('./server');

class Proxy {
  /** Added to each round trip. */
  delayMs = 0;
  /** Loses the next reply, and the connection with it. */
  losesNextReply = false;
  /** @type {Set<net.Socket>} */
  #sockets = new Set();
  #server;

  /** @param {number} targetPort */
  constructor(targetPort) {
    this.#server = net.createServer({ noDelay: true }, (client) => {
      this.#join(client, net.connect({ host: HOST, port: targetPort, noDelay: true }));
    });
  }

  get port() {
    return /** @type {net.AddressInfo} */ (this.#server.address()).port;
  }

  get url() {
    return `redis://${HOST}:${this.port}`;
  }

  async start() {
    await once(this.#server.listen(0, HOST), 'listening');
    return this;
  }

  cut() {
    this.#sockets.forEach((socket) => socket.destroy());
  }

  async stop() {
    this.cut();
    await once(this.#server.close(), 'close');
  }

  /**
   * @param {net.Socket} client
   * @param {net.Socket} redis
   */
  #join(client, redis) {
    const hangUp = () =>
      [client, redis].forEach((socket) => this.#sockets.delete(socket.destroy()));
    for (const socket of [client, redis])
      this.#sockets.add(socket.on('error', hangUp).on('close', hangUp));
    client.pipe(redis);
    redis.on('data', (chunk) => {
      if (this.losesNextReply) {
        this.losesNextReply = false;
        hangUp();
      } else if (this.delayMs > 0) {
        setTimeout(() => client.write(chunk), this.delayMs);
      } else {
        client.write(chunk);
      }
    });
  }
}

/** @param {{ port: number }} target */
const startProxy = ({ port }) => new Proxy(port).start();

module.exports = { startProxy };
