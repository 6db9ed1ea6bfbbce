'use strict';

// Warns, once for each app, of a setting under which req.ip isn't the client's address.

const { warn } = require('../errors');

/** @typedef {'none' | 'some' | 'all'} Trust */

/**
 * @typedef {object} ProxySetting
 * @property {string} name
 * @property {string} remedy
 * @property {(request: any) => object | undefined} appOf
 * @property {(request: any) => Trust} trusted
 * @property {(request: any) => boolean} usedForwardedAddress
 */

const FORWARDING_HEADERS = ['x-forwarded-for', 'forwarded', 'x-real-ip'];

/** @type {WeakMap<object, Trust | 'checked'>} */
const apps = new WeakMap();

/**
 * @param {ProxySetting} setting
 * @param {any} request
 */
function checkProxyTrust({ name, remedy, appOf, trusted, usedForwardedAddress }, request) {
  const app = appOf(request);
  if (!app) return;
  if (!apps.has(app)) apps.set(app, trusted(request));
  const trust = apps.get(app);
  if (trust === 'checked') return;
  if (trust !== 'all' && !FORWARDING_HEADERS.some((header) => request.headers[header])) return;
  apps.set(app, 'checked');
  if (trust === 'some' && usedForwardedAddress(request)) return;
  const fault = trust === 'none' ? 'is off' : 'did not accept it';
  const problem =
    trust === 'all'
      ? `${name} is true, so a client can choose its own address and dodge the limit.`
      : `A request has a forwarded address but ${name} ${fault}, so all clients behind that proxy share one limit.`;
  warn('TRUST_PROXY', `${problem} ${remedy}`);
}

module.exports = { checkProxyTrust };
