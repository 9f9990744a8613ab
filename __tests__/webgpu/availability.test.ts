/** What a program meets where WebGPU cannot be used. These tests need no adapter. */
import fs from 'node:fs';
import path from 'node:path';
import { bestDevice, device, webgpu } from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { useFolder } from '../support/files';
import { outputOf } from '../support/programs';

if (!webgpu.isAvailable()) {
  process.stderr.write(`Every test on WebGPU is skipped. ${webgpu.unavailableReason()}\n`);
}

const folder = useFolder();

/** Makes a `webgpu` package whose library is not one, and gives the variable that names it. */
function brokenPackage(
  version: string,
  files = ['darwin-universal', `${process.platform}-${process.arch}`],
) {
  fs.writeFileSync(path.join(folder(), 'package.json'), JSON.stringify({ version }));
  fs.mkdirSync(path.join(folder(), 'dist'));
  for (const file of files) fs.writeFileSync(path.join(folder(), 'dist', `${file}.dawn.node`), '');
  return { MODULE_DEVICE_WEBGPU: folder() };
}

const TRY_TO_MOVE = `
  const md = require('module-device');
  const layer = new md.Linear(2, 2);
  try {
    layer.to('webgpu');
  } catch ({ name, reason }) {
    const isSameReason = reason === md.webgpu.unavailableReason();
    const devices = [layer.weight.device, md.bestDevice('webgpu')];
    console.log(JSON.stringify({ name, reason, isSameReason, devices }));
  }`;

/** The reason for which a move to WebGPU is refused. Nothing may fall back to another device. */
function refusalWith(env: NodeJS.ProcessEnv, prelude = ''): string {
  const printed = outputOf(['-e', prelude + TRY_TO_MOVE], env);
  const { reason, ...rest } = JSON.parse(printed) as { reason: string };
  expect(rest).toEqual({
    name: 'DeviceUnavailableError',
    isSameReason: true,
    devices: ['cpu', 'cpu'],
  });
  return reason;
}

describe('a move to WebGPU is refused', () => {
  test('with the install command, when the package is missing', () => {
    const hidePackage = `
      const fs = require('node:fs');
      const { existsSync } = fs;
      fs.existsSync = (file) => !/node_modules.webgpu/.test(file) && existsSync(file);`;
    expect(refusalWith({ MODULE_DEVICE_WEBGPU: '' }, hidePackage)).toBe(
      'The webgpu package is not installed. Run `npm install webgpu@0.4.0`.',
    );
  });

  test('when the package is too old', () => {
    expect(refusalWith(brokenPackage('0.3.8'))).toMatch(/0\.3\.8.*too old.*npm install webgpu@0/);
  });

  test('when the package has no library for the system', () => {
    expect(refusalWith(brokenPackage('0.4.0', []))).toMatch(`no library for ${process.platform}`);
  });

  test('when its library does not load', () => {
    expect(refusalWith(brokenPackage('0.4.0'))).toMatch(/did not start \(.*dawn\.node/);
  });

  test.each([
    [{ MODULE_DEVICE_WEBGPU: 'off' }, /MODULE_DEVICE_WEBGPU is off/],
    [{ MODULE_DEVICE_WEBGPU: 'absent' }, /absent, which holds no package/],
    [{ MODULE_DEVICE_WEBGPU_MEMORY: 'much' }, /MODULE_DEVICE_WEBGPU_MEMORY: 'much' is not a size/],
  ])('with %j', (env, reason) => {
    expect(refusalWith(env)).toMatch(reason);
  });
});

test('a program that does not ask for WebGPU never starts it', () => {
  const program = `
    const md = require('module-device');
    const { expectNoLeaks } = require('module-device/testing');
    let workers = 0;
    process.on('worker', () => workers++);
    const countWorkers = () => new Promise(setImmediate).then(() => console.log(workers));

    const layer = new md.Linear(2, 2).to(md.bestDevice());
    md.inferDeviceMap(layer);
    md.emptyCache();
    expectNoLeaks(() => layer.forward(md.ones([2], { device: layer.device })).dispose())
      .then(countWorkers)
      .then(() => md.webgpu.isAvailable())
      .then(countWorkers);`;
  const counts = outputOf(['-e', program], { ...brokenPackage('0.4.0'), FORCE_COLOR: '0' });
  expect(counts.trim().split(/\s+/)).toEqual(['0', '1']);
});

describe('bestDevice', () => {
  test('gives the first kind that has a device', () => {
    using _simulation = simulateCuda();
    expect(bestDevice('cuda', 'webgpu')).toBe(device('cuda:0'));
    expect(bestDevice('cuda:5', 'cpu', 'cuda')).toBe(device('cpu'));
  });

  test.each([['gpu'], ['meta'], [0], [undefined], [['cuda']]])('refuses %p', (kind) => {
    expect(() => bestDevice('cpu', kind as string)).toThrow(/not a kind of GPU.*'webgpu'/);
  });
});
