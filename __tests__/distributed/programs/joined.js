// Joins a job, and prints what that has done to the process.
const { readFileSync } = require('node:fs');
const { initProcessGroup } = require('module-device/distributed');
const { addon } = require('../../../dist/native/addon');

/** A page of code that was written to is no longer the file's. */
function isLibcPatched() {
  const mappings = readFileSync('/proc/self/smaps', 'utf8').split(/^(?=[\da-f]+-)/m);
  const code = mappings.filter((mapping) => / r.xp .*\/libc\.so/.test(mapping));
  if (code.length === 0) throw new Error('libc is not among the mappings.');
  return code.some((mapping) => !/^Anonymous: +0 kB/m.test(mapping));
}

async function main() {
  // As if it had been allowed eight cores.
  addon().setThreadCount(8);
  await initProcessGroup({ timeoutMs: 100_000 });
  console.log(JSON.stringify({ isLibcPatched: isLibcPatched(), threads: addon().threadCount() }));
}

void main();
