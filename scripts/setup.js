'use strict';

// Makes a fresh clone ready to run: installs the dependencies and builds the addon, if need be.

const { spawnSync } = require('node:child_process');
const { existsSync, readdirSync, statSync } = require('node:fs');
const path = require('node:path');

const root = path.join(__dirname, '..');
const BUILD_INPUTS = ['src', 'lua', 'build.rs', 'Cargo.toml', 'Cargo.lock'];

/** @param {string} command */
function run(command) {
  console.error(`> ${command}`);
  const { status } = spawnSync(command, { cwd: root, shell: true, stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

/**
 * @param {string} name A file or a folder.
 * @returns {number} 0 if it is missing.
 */
function lastChange(name) {
  const stats = statSync(path.join(root, name), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats?.mtimeMs ?? 0;
  return Math.max(
    0,
    ...readdirSync(path.join(root, name)).map((entry) => lastChange(path.join(name, entry))),
  );
}

if (!existsSync(path.join(root, 'node_modules/@napi-rs/cli')))
  run('npm ci --include=dev --ignore-scripts');

const isBuilt =
  lastChange('native') > 0 &&
  readdirSync(path.join(root, 'native')).some((name) => name.endsWith('.node'));
if (!isBuilt || lastChange('native') < Math.max(...BUILD_INPUTS.map(lastChange))) {
  if (spawnSync('cargo', ['--version']).error) {
    console.error('Building the addon needs Rust 1.88 or later: see https://rustup.rs');
    process.exit(1);
  }
  run('npm run build');
}
