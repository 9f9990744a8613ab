// A job in which rank 1 fails in the way that the argument names.
const { setTimeout: sleep } = require('node:timers/promises');
const { ones } = require('module-device');
const { initProcessGroup } = require('module-device/distributed');

const [failure, timeout] = process.argv.slice(2);
const isCulprit = (process.env.PMI_RANK ?? process.env.OMPI_COMM_WORLD_RANK) === '1';

const hang = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);

const FAILURES = {
  stalls: hang,
  'is stopped': () => process.kill(process.pid, 'SIGSTOP'),
  'is killed': () => process.kill(process.pid, 'SIGKILL'),
  'exits with 0': () => process.exit(0),
  'exits with 7': () => process.exit(7),
  'exits during a call': (group) => {
    void group.barrier();
    process.exit(0);
  },
  throws: () => {
    throw new Error('The disk is on fire');
  },
};

async function work(group) {
  await group.barrier();
  if (isCulprit && failure !== 'none') return FAILURES[failure.split(',')[0]]?.(group);
  await group.allReduce(ones([4], { device: group.device }));
  console.log('The job went on.');
}

async function main() {
  if (isCulprit && failure === 'never joins') hang();
  if (isCulprit && failure === 'exits before joining') return;
  const group = await initProcessGroup({ timeoutMs: Number(timeout) });

  if (failure.endsWith('and the others catch that')) {
    // As a server would, this keeps the process alive.
    setInterval(() => {}, 1000);
    await work(group).catch(({ reason }) => console.log(`Caught: ${reason}`));
  } else if (failure.endsWith('and closes')) {
    await work(group).finally(() => group.close());
  } else if (failure.endsWith('closes, and reports it late')) {
    // As `await using` does. The clean-up of outer scopes comes between that and the report.
    await work(group)
      .finally(() => group.close())
      .finally(() => isCulprit && sleep(1500));
  } else {
    await work(group);
  }
}

void main();
