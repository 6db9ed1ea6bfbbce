'use strict';

const assert = require('node:assert/strict');
const fs = require('node:fs');
const path = require('node:path');

const SCRIPT = fs.readFileSync(path.join(__dirname, '../../lua/sliding_window.lua'), 'utf8');

/**
 * Loads the script with its time taken from two more arguments, and returns a way to run it.
 *
 * @param {any} admin
 * @returns {Promise<(now: number, keys: string[], args: (string | number)[]) => Promise<any[]>>}
 */
async function loadWithClock(admin, script = SCRIPT) {
  const timed = script.replace("call('TIME')", '{ table.remove(ARGV), table.remove(ARGV) }');
  const sha = await admin.script('LOAD', timed);
  return (now, keys, args) =>
    admin.evalsha(sha, keys.length, ...keys, ...args, (now % 1000) * 1000, Math.floor(now / 1000));
}

/** The script as it is when the rules alone decide. */
function withoutShortCuts() {
  const line = 'local hasShortCuts = hasExpireTime';
  assert(SCRIPT.includes(line), `The script has no line "${line}"`);
  return SCRIPT.replace(line, 'local hasShortCuts = false');
}

module.exports = { SCRIPT, loadWithClock, withoutShortCuts };
