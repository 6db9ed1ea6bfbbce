'use strict';

// Builds a release binary for Linux with glibc, and fails if it needs too new a glibc.
// Usage: node scripts/build-glibc.js x86_64-unknown-linux-gnu|aarch64-unknown-linux-gnu [folder]

const { execFileSync } = require('node:child_process');
const { readdirSync } = require('node:fs');
const path = require('node:path');

/** docs/installing.md promises it. */
const GLIBC_FLOOR = '2.17';

const root = path.join(__dirname, '..');

/**
 * @param {string} target
 * @param {string} folder
 */
function build(target, folder) {
  const output = ['--output-dir', folder, '--js', 'binding.js', '--dts', 'binding.d.ts'];
  const flags = ['--platform', '--release', '--target', target, '--use-napi-cross', ...output];
  execFileSync(path.join(root, 'node_modules/.bin/napi'), ['build', ...flags], {
    cwd: root,
    stdio: 'inherit',
    // ring's assembly needs this macro, which the toolchain's gcc 4.8 is too old to define.
    env: { ...process.env, CFLAGS_aarch64_unknown_linux_gnu: '-D__ARM_ARCH=8' },
  });
}

/** @param {string} binary */
function checkGlibc(binary) {
  const needs = execFileSync('readelf', ['--version-info', binary], { encoding: 'utf8' });
  /** @type {(a: string, b: string) => number} */
  const compare = (a, b) => a.localeCompare(b, 'en', { numeric: true });
  const newest = needs
    .match(/(?<=GLIBC_)[\d.]+/g)
    ?.sort(compare)
    .at(-1);
  if (!newest || compare(newest, GLIBC_FLOOR) > 0)
    throw new Error(`${binary} needs glibc ${newest}, but must load on ${GLIBC_FLOOR}.`);
  console.error(`${path.basename(binary)} needs glibc ${newest}`);
}

const [target, folder = path.join(root, 'native')] = process.argv.slice(2);
build(target, folder);
for (const name of readdirSync(folder)) {
  if (name.endsWith('.node')) checkGlibc(path.join(folder, name));
}
