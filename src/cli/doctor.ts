/** `module-device doctor`: what this machine has and whether it works, for a bug report. */
import path from 'node:path';
import { showBytes } from '../core/size';
import { tabulate } from '../core/table';
import { addon } from '../native/addon';
import { SIMULATOR_PATH } from '../native/simulator';
import type { CudaBackend } from '../runtime/cuda-backend';
import { cudaDriver } from '../runtime/cuda-driver';
import { distributedRows, examineDistributed, type DistributedReport } from './doctor-distributed';
import { EXIT, packageVersion, type Outcome } from './outcome';
import { attempt, selfTest, type Check } from './self-test';

type AddonReport =
  { loaded: true; threads: number; instructionSets: string[] } | { loaded: false; error: string };

interface DriverReport {
  library: string;
  simulated: boolean;
  cudaVersion?: string;
  unavailableReason?: string;
}

interface GpuReport {
  device: string;
  name: string;
  computeCapability: string;
  totalMemory: number;
  /** Missing when the GPU fails before it can be asked. */
  cublas?: { active: boolean; detail: string };
  checks: Check[];
}

interface Report {
  version: string;
  node: string;
  platform: string;
  addon: AddonReport;
  driver?: DriverReport;
  gpus: GpuReport[];
  distributed?: DistributedReport;
}

function examineAddon(): AddonReport {
  try {
    const threads = addon().threadCount();
    return { loaded: true, threads, instructionSets: addon().instructionSets() };
  } catch (error) {
    return { loaded: false, error: (error as Error).message };
  }
}

function examineDriver(): DriverReport {
  const { library, gpus, unavailableReason } = cudaDriver();
  const simulated = path.basename(library) === path.basename(SIMULATOR_PATH);
  const version = gpus.at(0)?.properties.driverVersion;
  if (version === undefined) return { library, simulated, unavailableReason };
  const cudaVersion = `${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
  return { library, simulated, cudaVersion };
}

function examineGpu(backend: CudaBackend, simulated: boolean): GpuReport {
  const { properties } = backend;
  const { name, major, minor, totalMemory } = properties;
  let cublas: GpuReport['cublas'];
  const start = attempt('start', () => {
    cublas = backend.blasStatus();
    const { free } = backend.memoryInfo();
    return `${showBytes(free)} free`;
  });
  const checks = start.passed ? [start, ...selfTest(backend.device, simulated)] : [start];
  const computeCapability = `${major}.${minor}`;
  return { device: String(backend.device), name, computeCapability, totalMemory, cublas, checks };
}

function judge({ addon, driver, gpus }: Report): { exitCode: number; verdict: string } {
  if (!addon.loaded) return { exitCode: EXIT.failed, verdict: 'Nothing works without the addon.' };
  if (gpus.length === 0) {
    return { exitCode: EXIT.noGpu, verdict: 'There is no GPU to test. Models can run on the CPU.' };
  }
  const checks = gpus.flatMap((gpu) => gpu.checks);
  const failures = checks.filter((check) => !check.passed).length;
  const where = driver?.simulated ? ' on the simulator, not on a GPU' : '';
  if (failures === 0) return { exitCode: EXIT.ok, verdict: `All checks passed${where}.` };
  const verdict =
    `${failures} of ${checks.length} checks failed${where}. ` +
    'Put this whole output in a bug report.';
  return { exitCode: EXIT.failed, verdict };
}

function describeMachine({ version, node, platform, addon, driver, distributed }: Report): string {
  const rows = [['module-device', `${version}, on Node ${node}, ${platform}`]];
  rows.push([
    'addon',
    addon.loaded
      ? `${addon.threads} CPU threads; ${addon.instructionSets.join(', ')}`
      : addon.error,
  ]);
  if (driver) {
    rows.push(['CUDA driver', driver.simulated ? 'the simulator' : driver.library]);
    rows.push(['CUDA', driver.cudaVersion ?? `unavailable. ${driver.unavailableReason ?? ''}`]);
  }
  if (distributed) rows.push(...distributedRows(distributed));
  return tabulate(rows);
}

function describeGpu(gpu: GpuReport): string {
  const { device, name, computeCapability, totalMemory, cublas, checks } = gpu;
  const rows = checks.map((check) => [
    '',
    check.name,
    check.passed ? 'ok' : 'FAILED',
    check.detail,
  ]);
  if (cublas) rows.unshift(['', 'cuBLAS', cublas.active ? 'in use' : 'unused', cublas.detail]);
  const facts = [name, `compute capability ${computeCapability}`, showBytes(totalMemory)];
  return `${device}: ${facts.join(', ')}\n${tabulate(rows)}`;
}

export function doctor(): Outcome {
  const report: Report = {
    version: packageVersion(),
    node: process.versions.node,
    platform: `${process.platform} ${process.arch}`,
    addon: examineAddon(),
    gpus: [],
  };
  if (report.addon.loaded) {
    report.driver = examineDriver();
    const { simulated } = report.driver;
    report.gpus = cudaDriver().gpus.map((gpu) => examineGpu(gpu, simulated));
    report.distributed = examineDistributed();
  }

  const { exitCode, verdict } = judge(report);
  const text = [describeMachine(report), ...report.gpus.map(describeGpu), verdict].join('\n\n');
  return { exitCode, report: { ...report, verdict }, text };
}
