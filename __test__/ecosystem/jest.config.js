'use strict';

module.exports = {
  rootDir: '../..',
  roots: [__dirname],
  transform: {},
  testTimeout: 900_000,
  maxWorkers: 1,
};
