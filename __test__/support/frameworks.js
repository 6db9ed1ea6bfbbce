'use strict';

// One app on each framework: the given limiters, in order, then `route(request)`, which gives
// `{ status, body }`. Errors become a 500 with their message, and go to the setting `onError`.

const { once } = require('node:events');
const { serve } = require('@hono/node-server');
const fastify = require('fastify');
const { Hono } = require('hono');
const Koa = require('koa');
const {
  createExpressMiddleware,
  createFastifyHook,
  createHonoMiddleware,
  createKoaMiddleware,
  withRateLimit,
} = require('../..');
const { HOST } = require('./servers/server');

async function listening(server) {
  if (!server.listening) await once(server, 'listening');
  const stop = () => void server.close().closeAllConnections();
  return { url: `http://${HOST}:${server.address().port}/`, server, stop };
}

function errorBody(error, onError) {
  onError?.(error);
  return { error: error.message };
}

const onExpress = (express) => ({
  headerOf: (req, name) => req.headers[name],
  statusOf: (res) => res.statusCode,
  answer: (res, status, body) => res.status(status).json(body),
  start(guards, route, { trustProxy = false, onError } = {}) {
    const app = express().set('trust proxy', trustProxy);
    app.use(guards.map((guard) => createExpressMiddleware(...guard)));
    app.use((req, res, next) => {
      route(req).then(({ status, body }) => res.status(status).json(body), next);
    });
    app.use((error, _req, res, next) =>
      res.headersSent ? next(error) : res.status(500).json(errorBody(error, onError)),
    );
    return listening(app.listen(0, HOST));
  },
});

const serveHono = (app) =>
  listening(serve({ fetch: app.fetch, port: 0, hostname: HOST, overrideGlobalObjects: false }));

const FRAMEWORKS = {
  'Express 4': onExpress(require('express4')),
  'Express 5': onExpress(require('express')),
  Fastify: {
    ...onExpress(),
    answer: (reply, status, body) => reply.code(status).send(body),
    async start([appWide, ...perRoute], route, { trustProxy = false, onError } = {}) {
      const app = fastify({ trustProxy }).addHook('onRequest', createFastifyHook(...appWide));
      app.setErrorHandler((error, _request, reply) =>
        reply.code(500).send(errorBody(error, onError)),
      );
      app.get(
        '/',
        { onRequest: perRoute.map((guard) => createFastifyHook(...guard)) },
        async (request, reply) => {
          const { status, body } = await route(request);
          return reply.code(status).send(body);
        },
      );
      await app.listen({ port: 0, host: HOST });
      return listening(app.server);
    },
  },
  Hono: {
    headerOf: (request, name) => request.headers.get(name) ?? undefined,
    statusOf: (response) => response.status,
    answer: (_context, status, body) => Response.json(body, { status }),
    start(guards, route, { onError } = {}) {
      const respond = (request) =>
        route(request).then(({ status, body }) => Response.json(body, { status }));
      const wrap = (inner, [limiter, options]) =>
        withRateLimit(limiter, inner, { keyGenerator: () => HOST, ...options });
      const handler = guards.reduceRight(wrap, respond);
      const app = new Hono()
        .get('/', (c) => handler(c.req.raw, c))
        .onError((error, c) => c.json(errorBody(error, onError), 500));
      return serveHono(app);
    },
  },
  'Hono middleware': {
    headerOf: (c, name) => c.req.header(name),
    resultOf: (c) => c.get('rateLimit'),
    statusOf: (response) => response.status,
    answer: (c, status, body) => c.json(body, status),
    start(guards, route, { onError } = {}) {
      const app = new Hono().onError((error, c) => c.json(errorBody(error, onError), 500));
      for (const [limiter, options] of guards) {
        app.use(createHonoMiddleware(limiter, { keyGenerator: () => HOST, ...options }));
      }
      app.get('/', (c) => route(c).then(({ status, body }) => Response.json(body, { status })));
      return serveHono(app);
    },
  },
  Koa: {
    headerOf: (ctx, name) => ctx.headers[name],
    resultOf: (ctx) => ctx.state.rateLimit,
    statusOf: (response) => response.status,
    answer: (response, status, body) => Object.assign(response, { status, body }),
    start(guards, route, { trustProxy = false, onError } = {}) {
      // Koa can only count proxies, and on loopback there is one.
      const maxIpsCount = trustProxy === true ? 0 : 1;
      const app = new Koa({ proxy: Boolean(trustProxy), maxIpsCount }).use((ctx, next) =>
        next().catch((error) =>
          Object.assign(ctx, { status: 500, body: errorBody(error, onError) }),
        ),
      );
      for (const guard of guards) app.use(createKoaMiddleware(...guard));
      app.use(async (ctx) => Object.assign(ctx, await route(ctx)));
      return listening(app.listen(0, HOST));
    },
  },
};

/** Starts an app whose route, unless given, answers with the status in x-status and the result. */
function startApp(framework, guards, route, settings) {
  const { headerOf, resultOf = (request) => request.rateLimit } = framework;
  const echo = async (request) => ({
    status: Number(headerOf(request, 'x-status') ?? 200),
    body: { seen: resultOf(request) ?? null },
  });
  return framework.start(guards, route ?? echo, settings);
}

async function ask(url, headers, init) {
  const response = await fetch(url, { headers, ...init });
  const text = await response.text();
  return {
    status: response.status,
    headers: Object.fromEntries(response.headers),
    text,
    body: /^[[{]/.test(text) ? JSON.parse(text) : text,
  };
}

module.exports = { FRAMEWORKS, ask, listening, startApp };
