import { runNode } from '../support/programs';

test('where V8 ignores new flags, as in Deno, a full GPU gives its error and one warning', () => {
  const program = `
    require('node:v8').setFlagsFromString = () => {};
    const { empty } = require('module-device');
    require('module-device/testing').simulateCuda();
    try { empty([2 ** 30], { device: 'cuda' }); } catch (error) { console.log(error.name); }`;
  const { stdout, stderr } = runNode(['-e', program]);
  expect(stdout).toBe('OutOfMemoryError\n');
  expect(stderr.match(/MODULE_DEVICE_NO_COLLECTOR.*--v8-flags=--expose-gc/g)).toHaveLength(1);
});
