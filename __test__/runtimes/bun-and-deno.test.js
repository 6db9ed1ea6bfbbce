'use strict';

const path = require('node:path');
const { npmPackage } = require('../../scripts/tools');
const { describeRuntime } = require('./runtime');

const BUN = '1.5.0';
const DENO = '2.9.6';

describeRuntime(`Bun ${BUN} on ${process.arch}`, () => ({
  command: [path.join(npmPackage('bun', BUN), '../.bin/bun'), '--no-install'],
}));

describeRuntime(`Deno ${DENO} on ${process.arch}`, () => ({
  command: [
    path.join(npmPackage('deno', DENO), '../.bin/deno'),
    'run',
    ...['env', 'ffi', 'net', 'read', 'sys'].map((permission) => `--allow-${permission}`),
  ],
}));
