'use strict';

// A virtual environment for the FastAPI example and its checks. Run by itself, this runs the checks.

const { execFileSync } = require('node:child_process');
const path = require('node:path');

const EXAMPLE = path.join(__dirname, '../examples/fastapi');
const VENV = path.join(__dirname, '../.tools/python');
const PYTHON = path.join(VENV, 'bin/python');

/** @param {string[]} args */
const runModule = (...args) =>
  execFileSync(PYTHON, ['-m', ...args], { cwd: EXAMPLE, stdio: 'inherit' });

function preparePython() {
  execFileSync('python3', ['-m', 'venv', VENV]);
  runModule(
    'pip',
    'install',
    '-q',
    '--disable-pip-version-check',
    '-r',
    'requirements.txt',
    'mypy',
    'ruff',
  );
}

if (require.main === module) {
  preparePython();
  runModule('ruff', 'check');
  runModule('ruff', 'format', '--check');
  runModule('mypy', '--strict', '.');
}

module.exports = { EXAMPLE, PYTHON, preparePython };
