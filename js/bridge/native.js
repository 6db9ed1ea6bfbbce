'use strict';

const { codedError } = require('../errors');

/** @returns {typeof import('../../native/binding')} */
function load() {
  try {
    return require('../../native/binding.js');
  } catch (cause) {
    throw codedError(
      'ERR_RATE_LIMIT_BINARY_MISSING',
      `redis-sliding-window-limiter-rs has no native binary for ${process.platform}-${process.arch}.\n` +
        '- Install it again on this platform, without --omit=optional or --ignore-scripts. ' +
        'An install from git needs Rust (https://rustup.rs).\n' +
        "- Don't copy node_modules, or a tarball, from another platform or C library.\n" +
        '- On Deno, pass --allow-env --allow-ffi --allow-read.\n' +
        '- In a bundler, keep the package external (serverExternalPackages in Next.js).',
      cause,
    );
  }
}

module.exports = load();
