/** @type {import('jest').Config} */
module.exports = {
  roots: ['<rootDir>/__tests__', '<rootDir>/examples'],
  testMatch: ['**/*.test.ts'],
  transform: { '\\.ts$': 'ts-jest' },
  moduleNameMapper: {
    '^module-device$': '<rootDir>/src/index.ts',
    '^module-device/testing$': '<rootDir>/src/testing/index.ts',
  },
  // A guard against hangs, wide enough for a loaded machine. No test measures time.
  testTimeout: 120_000,
};
