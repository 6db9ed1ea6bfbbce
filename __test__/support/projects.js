'use strict';

// New projects outside the checkout, which install the package as users do.

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { devDependencies } = require('../../package.json');
const { run } = require('./programs');

const hasRust = (folder) =>
  ['cargo', 'rustc'].some((program) => fs.existsSync(path.join(folder, program)));
const withoutRust = {
  ...process.env,
  PATH: process.env.PATH.split(path.delimiter)
    .filter((folder) => !hasRust(folder))
    .join(path.delimiter),
};

const atOurVersion = (name) => `${name}@${devDependencies[name]}`;

function useProjects() {
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'limiter-package-'));
  afterAll(() => fs.rmSync(scratch, { recursive: true }));

  async function pack(cwd) {
    const destination = fs.mkdtempSync(path.join(scratch, 'packed-'));
    await run('npm', ['pack', '--pack-destination', destination], { cwd });
    return path.join(destination, fs.readdirSync(destination)[0]);
  }

  async function newProject(packages, files = {}, env = withoutRust) {
    const cwd = fs.mkdtempSync(path.join(scratch, 'project-'));
    for (const [name, text] of Object.entries({ 'package.json': '{"private":true}', ...files })) {
      fs.mkdirSync(path.dirname(path.join(cwd, name)), { recursive: true });
      fs.writeFileSync(path.join(cwd, name), text);
    }
    await run('npm', ['install', ...packages], { cwd, env });
    return cwd;
  }

  return { newProject, pack, scratch };
}

module.exports = { atOurVersion, useProjects };
