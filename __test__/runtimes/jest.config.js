'use strict';

module.exports = {
  rootDir: '../..',
  roots: [__dirname],
  transform: {},
  testTimeout: 1_800_000,
  maxWorkers: 1,
};
