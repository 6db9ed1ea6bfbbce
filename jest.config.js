'use strict';

module.exports = {
  roots: ['<rootDir>/__test__'],
  // These fetch what they need: `npm run test:ecosystem`, `test:runtimes` and `test:arm64` run them.
  testPathIgnorePatterns: ['/ecosystem/', '/runtimes/'],
  testMatch: ['**/*.test.js'],
  transform: {},
  testTimeout: 60_000,
  // The tests wait on servers more than they compute.
  maxWorkers: 2,
};
