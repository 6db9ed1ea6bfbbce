'use strict';

// Programs from conda-forge and npm, fetched into .tools/ on first use.

const { execFileSync, spawnSync } = require('node:child_process');
const { existsSync } = require('node:fs');
const path = require('node:path');

const TOOLS = path.join(__dirname, '../.tools');

/** @param {string} program */
const isInstalled = (program) => !spawnSync(program, ['--version']).error;

/**
 * @param {string} name Its folder in .tools/.
 * @param {string[]} specs Packages, and any flags for the installer.
 * @returns {string} The folder.
 */
function condaEnvironment(name, specs) {
  const prefix = path.join(TOOLS, name);
  if (existsSync(prefix)) return prefix;
  const conda = ['micromamba', 'mamba', 'conda'].find(isInstalled);
  if (!conda) throw new Error(`Fetching ${name} needs micromamba, mamba or conda.`);
  process.stderr.write(`Installing ${name} from conda-forge into .tools/ with ${conda}\n`);
  const channel = ['--override-channels', '-c', 'conda-forge'];
  execFileSync(conda, ['create', '-q', '-y', '-p', prefix, ...channel, ...specs], {
    stdio: ['ignore', 2, 2],
  });
  return prefix;
}

/**
 * @param {string} name Of both the package and its program.
 * @param {string} version
 */
const condaProgram = (name, version) =>
  path.join(condaEnvironment(`${name}-${version}`, [`${name}=${version}`]), 'bin', name);

/**
 * For programs that are too large to be dev dependencies, or are for another platform.
 *
 * @param {string} name
 * @param {string} version
 * @param {string[]} [flags] For `npm install`.
 * @returns {string} The package's folder.
 */
function npmPackage(name, version, flags = []) {
  const prefix = path.join(TOOLS, `${name}-${version}`);
  const folder = path.join(prefix, 'node_modules', name);
  if (existsSync(folder)) return folder;
  process.stderr.write(`Installing ${name} from npm into .tools/\n`);
  const args = ['--prefix', prefix, '--loglevel=error', ...flags, `${name}@${version}`];
  execFileSync('npm', ['install', ...args], { stdio: ['ignore', 2, 2] });
  return folder;
}

module.exports = { condaEnvironment, condaProgram, npmPackage };
