/** Where cuBLAS is looked for, and what is said without it. `.ci/checks/cublas.sh` tests its use. */
import fs from 'node:fs';
import path from 'node:path';
import { SIMULATOR_PATH } from '../../src/native/simulator';
import { searchForBlas } from '../../src/runtime/cublas';
import { useFolder } from '../support/files';
import { runNode } from '../support/programs';
import { ON_WINDOWS, testWith } from '../support/system';

const folder = useFolder();

function install(file: string): string {
  const library = path.join(folder(), file);
  fs.mkdirSync(path.dirname(library), { recursive: true });
  fs.writeFileSync(library, '');
  return fs.realpathSync(library);
}

const POSIX_PLACES = [
  ['VIRTUAL_ENV', '', 'lib/python3.12/site-packages/nvidia/cublas/lib/libcublas.so.12'],
  ['VIRTUAL_ENV', '', 'lib64/python3.9/site-packages/nvidia/cu13/lib/libcublas.so.13'],
  ['HOME', '', '.local/lib/python3.11/site-packages/nvidia/cu13/lib/libcublas.so.13'],
  ['PATH', 'bin', 'lib/python3.10/dist-packages/nvidia/cublas/lib/libcublas.so.12'],
  ['PYTHONPATH', '', 'nvidia/cublas/lib/libcublas.so.12'],
  ['CONDA_PREFIX', '', 'lib/libcublas.so.13'],
  ['CUDA_HOME', '', 'lib64/libcublas.so.12'],
  ['CUDA_PATH', '', 'lib64/libcublas.so.13'],
];

const WINDOWS_PLACES = [
  ['VIRTUAL_ENV', '', 'Lib/site-packages/nvidia/cublas/bin/cublas64_12.dll'],
  ['VIRTUAL_ENV', '', 'Lib/site-packages/nvidia/cu13/bin/x86_64/cublas64_13.dll'],
  ['PATH', '', 'Lib/site-packages/torch/lib/cublas64_12.dll'],
  ['PATH', 'Scripts', 'Lib/site-packages/torch/lib/cublas64_13.dll'],
  ['PATH', 'anywhere', 'anywhere/cublas64_12.dll'],
  ['Path', 'anywhere', 'anywhere/cublas64_13.dll'],
  ['APPDATA', '', 'Python/Python312/site-packages/nvidia/cublas/bin/cublas64_12.dll'],
  ['LOCALAPPDATA', '', 'Programs/Python/Python313/Lib/site-packages/torch/lib/cublas64_12.dll'],
  ['PYTHONPATH', '', 'nvidia/cublas/bin/cublas64_12.dll'],
  ['CONDA_PREFIX', '', 'Library/bin/cublas64_12.dll'],
  ['CUDA_PATH', '', 'bin/cublas64_12.dll'],
  ['CUDA_PATH', '', 'bin/x64/cublas64_13.dll'],
  ['ProgramFiles', '', 'NVIDIA GPU Computing Toolkit/CUDA/v12.8/bin/cublas64_12.dll'],
];

const [PLACES, NAMES] = ON_WINDOWS
  ? [WINDOWS_PLACES, ['cublas64_13.dll', 'cublas64_12.dll']]
  : [POSIX_PLACES, ['libcublas.so.13', 'libcublas.so.12']];

test.each(PLACES)(
  "%s leads, after the system's own search, from %j to %s",
  (variable, below, file) => {
    const library = install(file);
    const { blasLibraries } = searchForBlas(true, { [variable]: path.join(folder(), below) });
    expect(blasLibraries.slice(0, 2)).toEqual(NAMES);
    expect(blasLibraries).toContain(library);
  },
);

testWith('POSIX')('a library that two paths lead to is tried once', () => {
  const library = install('lib/libcublas.so.12');
  fs.symlinkSync('lib', path.join(folder(), 'lib64'));
  const { blasLibraries } = searchForBlas(true, { CUDA_HOME: folder(), CONDA_PREFIX: folder() });
  expect(blasLibraries.filter((file) => file.startsWith(fs.realpathSync(folder())))).toEqual([
    library,
  ]);
});

test('a folder whose links cannot be followed is searched as it is named', () => {
  const [variable, , file] = PLACES[0];
  install(file);
  const realpath = jest.spyOn(fs, 'realpathSync').mockImplementation(() => {
    throw new Error('EPERM');
  });
  try {
    expect(searchForBlas(true, { [variable]: folder() }).blasLibraries).toContain(folder(file));
  } finally {
    realpath.mockRestore();
  }
});

test('a relative path leads nowhere', () => {
  install('lib/libcublas.so.12');
  install('bin/cublas64_12.dll');
  const cwd = process.cwd();
  process.chdir(folder());
  const { blasLibraries } = searchForBlas(true, { CUDA_HOME: '.', PATH: 'bin' });
  process.chdir(cwd);
  expect(blasLibraries).toEqual(searchForBlas(true, {}).blasLibraries);
});

test.each([true, false])(
  'MODULE_DEVICE_CUBLAS is the only choice (system driver: %s)',
  (system) => {
    const search = (value: string) => searchForBlas(system, { MODULE_DEVICE_CUBLAS: value });
    expect([search('/a/b.so').blasLibraries, search('off').blasLibraries]).toEqual([
      ['/a/b.so'],
      [],
    ]);
  },
);

describe('on a driver without cuBLAS', () => {
  const PROGRAM = `
    const { zeros } = require('module-device');
    const square = (size, dtype) => {
      const x = zeros([size, size], { device: 'cuda', dtype });
      x.matmul(x);
    };
    process.on('warning', ({ code, message }) => console.log(code, message));
    square(64, 'float32');
    square(512, 'int32');
    {
      const simulation = require('module-device/testing').simulateCuda({ execute: false });
      square(512, 'float32');
      simulation.dispose();
    }
    setImmediate(() => {
      console.log(require('./dist/runtime/cuda-driver').cudaDriver().gpus[0].blasStatus().detail);
      square(512, 'float16');
      square(512, 'float32');
    });
  `;

  test.each([
    ['', 'not looked for beside MODULE_DEVICE_CUDA_DRIVER', 'Set MODULE_DEVICE_CUBLAS'],
    ['/absent/libcublas.so', '/absent/libcublas.so', 'Point MODULE_DEVICE_CUBLAS'],
    ['off', 'MODULE_DEVICE_CUBLAS is off', undefined],
  ])('with %j the reason is true, and a large product warns at most once', (value, why, remedy) => {
    const { stdout } = runNode(['-e', PROGRAM], {
      MODULE_DEVICE_CUDA_DRIVER: SIMULATOR_PATH,
      MODULE_DEVICE_SIMULATED_DRY_RUN: '1',
      MODULE_DEVICE_CUBLAS: value,
    });
    const [reason, ...warnings] = stdout.trim().split('\n');
    expect(reason).toContain(why);
    const warning = new RegExp(`^MODULE_DEVICE_NO_CUBLAS .*${why}.*${remedy}`);
    expect(warnings).toEqual(remedy ? [expect.stringMatching(warning)] : []);
  });
});
