/** CUDA tensors on simulated GPUs: through a stand-in for NCCL, and through the host. */
import { copyFileSync, existsSync, readFileSync } from 'node:fs';
import { useFolder } from '../support/files';
import { runNode } from '../support/programs';
import { expectWeightsOfOneProcess, MPICH, program, reportsOf, required, runJob } from './launch';
import type { RankReport, TrainingReport } from './launch';

const inFolder = useFolder();
const THROUGH_HOST = 'MODULE_DEVICE_THROUGH_HOST';

/** The stand-in misbehaves as its file is named. It meets its peers in the folder that it is in. */
function standIn(name: string): string {
  copyFileSync(required('NCCL_STAND_IN'), inFolder(`${name}.so`));
  return inFolder(`${name}.so`);
}

function onGpus(gpus: number, nccl = ''): NodeJS.ProcessEnv {
  return {
    NODE_OPTIONS: `-r ${program('simulated-gpus')}`,
    SIMULATED_GPUS: String(gpus),
    MODULE_DEVICE_NCCL: nccl,
  };
}

function callsToNccl(): string[] {
  const log = inFolder('calls.0');
  return existsSync(log) ? [...new Set(readFileSync(log, 'utf8').trim().split('\n'))].sort() : [];
}

function checkCollectives(ranks: number, kind: string, env: NodeJS.ProcessEnv) {
  const reports = reportsOf<RankReport>(MPICH, ranks, [program('collectives'), kind], env);
  return reports.map(({ device, warnings }) => [device, ...warnings].join(' '));
}

test.each([2, 3])('NCCL carries the tensors of %i ranks, each on its own GPU', (ranks) => {
  const seen = checkCollectives(ranks, 'own', onGpus(ranks, standIn('sound')));
  expect(seen).toEqual(['cuda:0', 'cuda:1', 'cuda:2'].slice(0, ranks));
  expect(callsToNccl()).toEqual(['allGather', 'allReduce', 'broadcast', 'destroy']);
});

test('two ranks on NCCL end with the weights of one process', () => {
  const env = onGpus(2, standIn('sound'));
  const [report] = reportsOf<TrainingReport>(MPICH, 2, [program('train'), 'own'], env);
  expectWeightsOfOneProcess(report, 2);
  expect(callsToNccl()).toEqual(['allReduce', 'broadcast', 'destroy']);
});

test('quantised and offloaded models train their adapters, and master weights follow', () => {
  const job = [program('models'), inFolder('offloaded')];
  expect(reportsOf(MPICH, 2, job, onGpus(2, standIn('sound')))).toEqual([{ rank: 0 }, { rank: 1 }]);
});

describe('tensors pass through the host, with one warning,', () => {
  const warned = (...devices: string[]) => devices.map((device) => `${device} ${THROUGH_HOST}`);

  test('without NCCL', () => {
    expect(checkCollectives(2, 'own', onGpus(2))).toEqual(warned('cuda:0', 'cuda:1'));
  });

  test('when two ranks share a GPU, which NCCL refuses', () => {
    const seen = checkCollectives(2, 'own', onGpus(1, standIn('sound')));
    expect(seen).toEqual(warned('cuda:0', 'cuda:0'));
  });

  test("when another rank's are on the CPU", () => {
    const seen = checkCollectives(2, 'mixed', onGpus(2, standIn('sound')));
    expect(seen).toEqual(['cpu', ...warned('cuda:1')]);
    expect(callsToNccl()).toEqual([]);
  });
});

describe('the job fails', () => {
  const expectFailure = (name: string, message: RegExp) => {
    const job = [program('failing'), 'none', '5000'];
    const { status, output } = runJob(MPICH, 2, job, onGpus(2, standIn(name)));
    expect(output).toMatch(message);
    expect(status).toBeGreaterThan(0);
  };

  test('when NCCL loses the network, and its kernels are aborted', () => {
    expectFailure('loses-the-network', /allReduce: A collective of NCCL failed: a remote error/);
    expect(callsToNccl()).toEqual(['abort', 'allReduce']);
  });

  test('when NCCL hangs', () => {
    expectFailure('hangs', /allReduce: the other ranks did not all answer/);
  });
});

test('the real NCCL loads, and doctor gives its version', () => {
  const env = { MODULE_DEVICE_NCCL: required('NCCL_LIBRARY') };
  expect(runNode(['dist/cli/bin.js', 'doctor'], env).stdout).toMatch(/^NCCL +2\.\d+\.\d+/m);
});
