'use strict';

// An admission's identity as text. docs/script.md has the format, which later releases must read.

const { createHash } = require('node:crypto');
const { invalidArgument } = require('../errors');

/** @typedef {{ key: string, writer: number, counter: number }} Receipt */

const FORM = /^(r1\.(\d{1,13})\.(\d{1,6})\.([\w-]+))\.([\w-]{12})$/;
const LONGEST = 100_000;

/**
 * It shows damage and mix-ups. It is no signature: whoever has a receipt can settle it.
 *
 * @param {string} prefix
 * @param {string} body
 */
function checkOf(prefix, body) {
  const text = `${prefix.endsWith(':') ? prefix : `${prefix}:`}${body}`;
  return createHash('sha256').update(text).digest('base64url').slice(0, 12);
}

/**
 * @param {string} prefix
 * @param {Receipt} receipt
 */
function writeReceipt(prefix, { key, writer, counter }) {
  const body = `r1.${writer}.${counter}.${Buffer.from(key).toString('base64url')}`;
  return `${body}.${checkOf(prefix, body)}`;
}

/**
 * @param {string} prefix
 * @param {unknown} text
 * @returns {Receipt}
 */
function readReceipt(prefix, text) {
  if (typeof text !== 'string') {
    throw invalidArgument("receipt must be a string: the receipt field of reserve's result");
  }
  const [, body, writer, counter, key, check] =
    (text.length < LONGEST && FORM.exec(text.trim())) || [];
  if (!body || check !== checkOf(prefix, body)) {
    throw invalidArgument('receipt is damaged, or is from a limiter with another prefix');
  }
  return { key: Buffer.from(key, 'base64url').toString(), writer: +writer, counter: +counter };
}

module.exports = { readReceipt, writeReceipt };
