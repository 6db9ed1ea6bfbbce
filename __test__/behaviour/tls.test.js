'use strict';

const path = require('node:path');
const { describeBehaviour } = require('../support/behaviour');
const { CA, LOOPBACK, issue, startTlsRedis } = require('../support/certificates');
const { byUrl, onIoredis } = require('../support/clients');
const { coded, failureOf, useLimiters, useShared, useWarnings } = require('../support/limiters');
const { runProgram } = require('../support/programs');

const authority = issue('Test CA', [CA]);
const ca = authority.cert;
const serverIdentity = issue('server', [LOOPBACK], { issuer: authority });
const { cert, key } = issue('client', [], { issuer: authority });

const plain = useShared(() => startTlsRedis(serverIdentity, ca));
const mutual = useShared(() => startTlsRedis(serverIdentity, ca, []));
const { create, started } = useLimiters();
useWarnings();

const limitOn = (redisUrl, tls) => create({ redisUrl, tls, timeoutMs: 2000 }).limit('a');

describeBehaviour('TLS with a private CA and a client certificate', () =>
  byUrl(mutual.current.tlsUrl, { tls: { ca: [Buffer.from(ca)], cert, key } }),
);
describeBehaviour('TLS through ioredis', () => onIoredis(plain.current.tlsUrl, { tls: { ca } }));

test('an untrusted certificate is named', async () => {
  for (const tls of [undefined, { ca: issue('Another CA', [CA]).cert }]) {
    const error = await failureOf(limitOn(plain.current.tlsUrl, tls));
    expect(error).toEqual(coded('TLS'));
    expect(error.message).toContain('not trusted');
  }
});

test('a certificate for another name is refused', async () => {
  await expect(
    limitOn(plain.current.tlsUrl.replace('127.0.0.1', 'localhost'), { ca }),
  ).rejects.toThrow('not valid for name');
});

test('a missing client certificate is named', async () => {
  const limiter = create({ redisUrl: mutual.current.tlsUrl, tls: { ca } });
  await expect(limiter.limit('a')).rejects.toThrow('client certificate');
});

test('NODE_EXTRA_CA_CERTS and the system roots are trusted', async () => {
  const file = path.join(plain.current.dir, 'ca-cert.pem');
  const callWith = (env) => runProgram('one-call.js', [plain.current.tlsUrl], env);
  const outcomes = await Promise.all(
    [{ NODE_EXTRA_CA_CERTS: file }, { SSL_CERT_FILE: file }, {}].map(callWith),
  );
  expect(outcomes).toEqual([9, 9, 'ERR_RATE_LIMIT_TLS']);
});

test('a self-signed certificate is trusted if it is given, while it is valid', async () => {
  const [valid, expired] = [1, -1].map((daysLeft) => issue('self', [CA, LOOPBACK], { daysLeft }));
  const servers = [
    await started(startTlsRedis(valid, valid.cert)),
    await started(startTlsRedis(expired, expired.cert)),
  ];
  expect((await limitOn(servers[0].tlsUrl, { ca: valid.cert })).allowed).toBe(true);
  await expect(limitOn(servers[0].tlsUrl, { ca })).rejects.toEqual(coded('TLS'));
  await expect(
    limitOn(servers[0].tlsUrl.replace('127.0.0.1', 'localhost'), { ca: valid.cert }),
  ).rejects.toEqual(coded('TLS'));
  await expect(limitOn(servers[1].tlsUrl, { ca: expired.cert })).rejects.toThrow('expired');
});

test('tls options turn TLS on, and PEM may have escaped line breaks', async () => {
  const tls = { ca: ca.replace(/\r?\n/g, '\\n') };
  expect((await limitOn(plain.current.tlsUrl.replace('rediss', 'redis'), tls)).allowed).toBe(true);
});

test.each([
  [{ ca: './ca.pem' }, 'tls.ca must hold certificates'],
  [{ cert }, 'together'],
  [{ cert, key: 'hunter2' }, /^tls.key(?!.*hunter2)/],
])('wrong tls options throw at once (%#)', (tls, message) => {
  expect(() => create({ redisUrl: plain.current.tlsUrl, tls })).toThrow(message);
});
