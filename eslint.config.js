const js = require('@eslint/js');
const { defineConfig } = require('eslint/config');
const { createTypeScriptImportResolver } = require('eslint-import-resolver-typescript');
const { importX } = require('eslint-plugin-import-x');
const tseslint = require('typescript-eslint');

/** The folders of `src`, lowest first. Each may import only from those before it. */
const LAYERS = [
  'core',
  'native',
  'runtime',
  'tensor',
  'module',
  'decorators',
  'layers',
  'quantization',
  'files',
  'safetensors',
  'planning',
  'offloading',
  'checkpoint',
  'training',
  'distributed',
  'testing',
  'cli',
];

const NODE_GLOBALS = [
  '__dirname',
  '__filename',
  'console',
  'process',
  'setImmediate',
  'setInterval',
  'setTimeout',
];

const upwardImports = LAYERS.map((layer, position) => ({
  target: `./src/${layer}`,
  from: ['./src/index.ts', ...LAYERS.slice(position + 1).map((higher) => `./src/${higher}`)],
}));

/** The `cuda` and `webgpu` namespaces, and the tools whose subject is one back end. */
const BACKEND_FILES = [
  'src/tensor/{cuda,webgpu}.ts',
  'src/tensor/custom-kernel*.ts',
  'src/testing/simulat*.ts',
  'src/cli/doctor*.ts',
];

const ASK_THE_BACKEND = 'Ask the Backend for the fact or the action, so that any device works.';
const BACKEND_NAME = 'Literal[value=/^(cuda|webgpu):?$/]';

const backendSeam = {
  'no-restricted-imports': [
    'error',
    {
      patterns: [
        {
          group: ['**/native/*', '**/runtime/cuda-*', '**/runtime/webgpu/*'],
          message: ASK_THE_BACKEND,
        },
      ],
    },
  ],
  'no-restricted-syntax': [
    'error',
    ...[
      `BinaryExpression[operator=/=/] > ${BACKEND_NAME}`,
      `SwitchCase > ${BACKEND_NAME}`,
      `CallExpression[callee.property.name=/^(startsWith|includes)$/] > ${BACKEND_NAME}`,
    ].map((selector) => ({ selector, message: ASK_THE_BACKEND })),
  ],
};

module.exports = defineConfig(
  { ignores: ['build', 'dist', 'out', 'coverage', 'examples/onnx'] },
  js.configs.recommended,
  {
    files: ['**/*.js'],
    languageOptions: {
      sourceType: 'commonjs',
      globals: Object.fromEntries(NODE_GLOBALS.map((name) => [name, 'readonly'])),
    },
  },
  {
    files: ['**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: __dirname } },
    rules: {
      // `checkArity` takes `arguments`, since a rest parameter would show in a function's type.
      'prefer-rest-params': 'off',
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      '@typescript-eslint/no-unused-vars': [
        'error',
        { argsIgnorePattern: '^_', ignoreUsingDeclarations: true },
      ],
      '@typescript-eslint/restrict-template-expressions': [
        'error',
        { allowNumber: true, allowBoolean: true, allow: ['Device'] },
      ],
    },
  },
  {
    files: ['src/**/*.ts'],
    plugins: { 'import-x': importX },
    settings: {
      'import-x/extensions': ['.ts'],
      'import-x/parsers': { '@typescript-eslint/parser': ['.ts'] },
      'import-x/resolver-next': [createTypeScriptImportResolver()],
    },
    rules: {
      'import-x/no-cycle': ['error', { ignoreExternal: true }],
      'import-x/no-restricted-paths': ['error', { zones: upwardImports }],
    },
  },
  {
    files: ['src/**/*.ts'],
    ignores: ['src/{core,native,runtime}/**', ...BACKEND_FILES],
    rules: backendSeam,
  },
);
