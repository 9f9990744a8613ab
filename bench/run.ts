/** Runs the benchmark suites, each in a process of its own so that none warms or fills another's. */
import { spawnSync } from 'node:child_process';
import { cpus } from 'node:os';
import path from 'node:path';
import { cuda } from 'module-device';
import { THREADS } from './harness';

const SUITES = [
  'tracking',
  'transfer',
  'inference',
  'matmul',
  'checkpoint',
  'planning',
  'training',
];

const requested = process.argv.slice(2);
const unknown = requested.find((suite) => !SUITES.includes(suite));
if (unknown) {
  console.error(`There is no suite '${unknown}'. Choose from ${SUITES.join(', ')}.`);
  process.exit(2);
}

const gpu = cuda.isAvailable() ? cuda.getDeviceProperties().name : 'no GPU';
console.log(`${cpus()[0].model}, ${THREADS} threads, ${gpu}, Node ${process.versions.node}`);

for (const suite of requested.length > 0 ? requested : SUITES) {
  const program = path.join(__dirname, `${suite}.js`);
  const { status } = spawnSync(process.execPath, [program], { stdio: 'inherit' });
  if (status !== 0) process.exitCode = 1;
}
