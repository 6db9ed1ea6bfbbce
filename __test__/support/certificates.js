'use strict';

const { generateKeyPairSync, randomBytes } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { md, pki } = require('node-forge');
const { freePort, prepareRedis } = require('./servers/server');

const DAY = 86_400_000;
const CA = { name: 'basicConstraints', cA: true };
const LOOPBACK = { name: 'subjectAltName', altNames: [{ type: 7, ip: '127.0.0.1' }] };
const LOCALHOST = { name: 'subjectAltName', altNames: [{ type: 2, value: 'localhost' }] };

/** With no extensions it is a version 1 certificate, as `openssl x509 -req` makes. */
function issue(commonName, extensions, { issuer, daysLeft = 1 } = {}) {
  const pair = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const key = pair.privateKey.export({ type: 'pkcs8', format: 'pem' });
  const subject = [{ name: 'commonName', value: commonName }];
  const certificate = pki.createCertificate();
  certificate.version = extensions.length > 0 ? 2 : 0;
  certificate.publicKey = pki.publicKeyFromPem(
    pair.publicKey.export({ type: 'spki', format: 'pem' }),
  );
  certificate.serialNumber = `01${randomBytes(8).toString('hex')}`;
  certificate.validity = {
    notBefore: new Date(Date.now() - 9 * DAY),
    notAfter: new Date(Date.now() + daysLeft * DAY),
  };
  certificate.setSubject(subject);
  certificate.setIssuer(issuer?.subject ?? subject);
  certificate.setExtensions(extensions.map((extension) => ({ ...extension })));
  certificate.sign(pki.privateKeyFromPem(issuer?.key ?? key), md.sha256.create());
  return { cert: pki.certificateToPem(certificate), key, subject };
}

/** A server with a TLS port beside its plain one. */
async function startTlsRedis({ cert, key }, ca, config = ['tls-auth-clients no']) {
  const tlsPort = await freePort();
  const files = { cert, key, 'ca-cert': ca };
  const fileConfig = Object.keys(files).map((name) => `tls-${name}-file ${name}.pem`);
  const server = await prepareRedis([`tls-port ${tlsPort}`, ...fileConfig, ...config]);
  for (const [name, pem] of Object.entries(files))
    fs.writeFileSync(path.join(server.dir, `${name}.pem`), pem);
  return Object.assign(await server.start(), { tlsPort, tlsUrl: `rediss://127.0.0.1:${tlsPort}` });
}

module.exports = { CA, LOCALHOST, LOOPBACK, issue, startTlsRedis };
