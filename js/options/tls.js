'use strict';

const { readFileSync } = require('node:fs');
const { invalidOption } = require('../errors');
const { optionsIn } = require('./input');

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

/** @param {unknown} tls */
function readTls(tls) {
  if (tls === undefined || tls === null || tls === false) return undefined;
  const { ca, cert, key } = optionsIn(tls === true ? {} : tls, 'tls', ['ca', 'cert', 'key']);
  return {
    ca: readPem(ca, 'tls.ca'),
    cert: readPem(cert, 'tls.cert'),
    key: readPem(key, 'tls.key'),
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
