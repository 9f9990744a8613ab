// Puts .ci/webgpu/faulty_driver.cc between Dawn and lavapipe, and controls it. Require this before
// WebGPU starts. FAULTY_DRIVER names the built library, and VK_ICD_FILENAMES lavapipe.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

/** As `Controls` there. */
const FIELDS = [
  'memoryLimit',
  'losingSubmission',
  'posesAsHardware',
  'allocatedBytes',
  'submissions',
];

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'faulty-driver-'));
process.on('exit', () => fs.rmSync(folder, { recursive: true }));

const controls = path.join(folder, 'controls');
fs.writeFileSync(controls, new BigInt64Array(FIELDS.length));
const descriptor = fs.openSync(controls, 'r+');

const manifest = JSON.parse(fs.readFileSync(process.env.VK_ICD_FILENAMES, 'utf8'));
process.env.FAULTY_DRIVER_TARGET = manifest.ICD.library_path;
process.env.FAULTY_DRIVER_CONTROLS = controls;
process.env.VK_ICD_FILENAMES = path.join(folder, 'driver.json');
manifest.ICD.library_path = process.env.FAULTY_DRIVER;
fs.writeFileSync(process.env.VK_ICD_FILENAMES, JSON.stringify(manifest));

FIELDS.forEach((name, index) => {
  Object.defineProperty(exports, name, {
    get: () => Number(fs.readFileSync(controls).readBigInt64LE(8 * index)),
    set(value) {
      fs.writeSync(descriptor, BigInt64Array.of(BigInt(value)), 0, 8, 8 * index);
    },
  });
});
