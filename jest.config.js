'use strict';

module.exports = {
  roots: ['<rootDir>/__test__'],
  // These need Python or the npm registry: `npm run test:ecosystem` runs them.
  testPathIgnorePatterns: ['/ecosystem/'],
  testMatch: ['**/*.test.js'],
  transform: {},
  testTimeout: 60_000,
  // The tests wait on servers more than they compute.
  maxWorkers: 2,
};
