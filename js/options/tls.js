'use strict';

const { createPrivateKey } = require('node:crypto');
const { readFileSync } = require('node:fs');
const { invalidOption } = require('../errors');
const { flag, isRecord, warnOfUnknown } = require('./input');

/** Options of Node's sockets that have no bearing on a client's safety. */
const HARMLESS = [
  'agent',
  'family',
  'host',
  'keepAlive',
  'noDelay',
  'port',
  'requestCert',
  'timeout',
];

const INSTEAD = new Map([
  ['checkServerIdentity', 'give the name on the certificate as tls.servername'],
  ['pfx', 'give tls.cert and tls.key in PEM'],
  ['secureContext', 'give tls.ca, tls.cert and tls.key in PEM'],
  ['secureProtocol', 'use tls.minVersion'],
  ['serverName', 'write tls.servername'],
]);

/**
 * @param {unknown} value
 * @param {string} name
 */
function readPem(value, name) {
  if (value === undefined) return undefined;
  const parts = [value].flat().map((part) => {
    if (typeof part === 'string') return part;
    if (ArrayBuffer.isView(part)) return new TextDecoder().decode(/** @type {Uint8Array} */ (part));
    throw invalidOption(`${name} must be PEM, as a string or a Buffer`);
  });
  // Environment variables often hold PEM with its line breaks written as \n.
  return parts.join('\n').replaceAll('\\n', '\n');
}

/**
 * @param {unknown} value
 * @param {string} name
 * @param {string} byDefault
 */
function readVersion(value, name, byDefault) {
  const version = /^(?:TLSv)?(1(?:\.[0-3])?)$/i.exec(String(value ?? byDefault).trim());
  if (version) return Number(version[1]);
  throw invalidOption(`${name} must be a version such as "TLSv1.3"`);
}

/**
 * @param {string | undefined} key
 * @param {unknown} passphrase
 */
function decrypt(key, passphrase) {
  if (key === undefined || !passphrase) return key;
  try {
    const opened = createPrivateKey({ key, passphrase: String(passphrase) });
    return String(opened.export({ type: 'pkcs8', format: 'pem' }));
  } catch {
    throw invalidOption('tls.key must hold a private key in PEM that tls.passphrase opens');
  }
}

/**
 * Any other option may be one that the connection's safety rests on.
 *
 * @param {Record<string, unknown>} others
 */
function refuseOthers(others) {
  for (const [name, value] of Object.entries(others)) {
    if (value === undefined || value === null) continue;
    if (HARMLESS.includes(name)) warnOfUnknown(name, 'tls');
    else {
      const advice = INSTEAD.get(name) ?? 'leave it out';
      throw invalidOption(`tls.${name} is not supported: ${advice}, or pass your own redisClient`);
    }
  }
}

/** @param {unknown} tls */
function readTls(tls) {
  if (tls === undefined || tls === null || tls === false) return undefined;
  const options = tls === true ? {} : tls;
  if (!isRecord(options)) throw invalidOption('tls must be an object');
  const { ca, cert, key, passphrase, servername, ...rest } = options;
  const { rejectUnauthorized, minVersion, maxVersion, ...others } = rest;
  refuseOthers(others);
  if (typeof (servername ?? '') !== 'string') throw invalidOption('tls.servername must be text');
  const lowest = readVersion(minVersion, 'tls.minVersion', '1.2');
  const highest = readVersion(maxVersion, 'tls.maxVersion', '1.3');
  return {
    ca: readPem(ca, 'tls.ca'),
    cert: readPem(cert, 'tls.cert'),
    key: decrypt(readPem(key, 'tls.key'), passphrase),
    servername: servername?.trim() || undefined,
    // As in Node, null leaves checking on.
    acceptsAnyCertificate: !flag(rejectUnauthorized ?? true, 'tls.rejectUnauthorized', true),
    refusesTls12: lowest > 1.2 || highest < 1.2,
    refusesTls13: highest < 1.3,
  };
}

/** The roots that Node trusts, in PEM. Only TLS connections ask, so only they load node:tls. */
function nodeRoots() {
  const roots = [...require('node:tls').rootCertificates];
  const extra = process.env.NODE_EXTRA_CA_CERTS;
  try {
    if (extra) roots.push(readFileSync(extra, 'utf8'));
  } catch {
    // Node has warned of this at start-up, and carries on without them too.
  }
  return roots.join('\n');
}

module.exports = { nodeRoots, readTls };
