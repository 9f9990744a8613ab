const { availableParallelism } = require('node:os');

const shared = {
  roots: ['<rootDir>/__tests__', '<rootDir>/examples'],
  moduleNameMapper: {
    '^module-device$': '<rootDir>/src/index.ts',
    '^module-device/distributed$': '<rootDir>/src/distributed/index.ts',
    '^module-device/testing$': '<rootDir>/src/testing/index.ts',
  },
};

/** @type {import('jest').Config} */
module.exports = {
  // A guard against hangs, wide enough for a loaded machine. No test measures time.
  testTimeout: 120_000,
  // On a real GPU, each worker's context takes hundreds of megabytes.
  maxWorkers: Math.min(4, availableParallelism()),
  // Many tests force a garbage collection, whose time grows with what earlier files left on the heap.
  workerIdleMemoryLimit: '400MB',
  projects: [
    { ...shared, testMatch: ['**/*.test.ts'], transform: { '\\.ts$': 'ts-jest' } },
    {
      ...shared,
      displayName: 'experimentalDecorators',
      testMatch: ['**/decorators/*.test.ts'],
      transform: { '\\.ts$': ['ts-jest', { tsconfig: 'tsconfig.legacy.json' }] },
    },
  ],
};
