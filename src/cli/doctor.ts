/** `module-device doctor`: what this machine has and whether it works, for a bug report. */
import path from 'node:path';
import { showBytes } from '../core/size';
import { tabulate } from '../core/table';
import { addon } from '../native/addon';
import { SIMULATOR_PATH } from '../native/simulator';
import type { CudaBackend } from '../runtime/cuda-backend';
import { cudaDriver } from '../runtime/cuda-driver';
import { distributedRows, examineDistributed, type DistributedReport } from './doctor-distributed';
import { examineWebGpu, type AdapterReport, type WebGpuReport } from './doctor-webgpu';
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
  /** The CUDA ones. */
  gpus: GpuReport[];
  webgpu?: WebGpuReport;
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
  const facts = {
    imitation: simulated ? 'the simulator' : undefined,
    peers: cudaDriver().gpus.map((gpu) => gpu.device),
    multiprocessors: properties.multiProcessorCount,
  };
  const checks = start.passed ? [start, ...selfTest(backend.device, facts)] : [start];
  const computeCapability = `${major}.${minor}`;
  return { device: String(backend.device), name, computeCapability, totalMemory, cublas, checks };
}

/** Says so if no hardware was tested. */
function whereTested({ driver, gpus, webgpu }: Report): string {
  const imitations = [
    ...(gpus.length > 0 ? [driver?.simulated && 'the simulator'] : []),
    ...(webgpu?.adapter ? [webgpu.adapter.isSoftware && 'a software adapter'] : []),
  ];
  return imitations.every(Boolean) ? ` on ${imitations.join(' and ')}, not on a GPU` : '';
}

function judge(report: Report): { exitCode: number; verdict: string } {
  const { addon, gpus, webgpu } = report;
  if (!addon.loaded) return { exitCode: EXIT.failed, verdict: 'Nothing works without the addon.' };
  const checks = [...gpus.flatMap((gpu) => gpu.checks), ...(webgpu?.adapter?.checks ?? [])];
  if (checks.length === 0) {
    return { exitCode: EXIT.noGpu, verdict: 'There is no GPU to test. Models can run on the CPU.' };
  }
  const failures = checks.filter((check) => !check.passed).length;
  const where = whereTested(report);
  if (failures === 0) return { exitCode: EXIT.ok, verdict: `All checks passed${where}.` };
  const verdict =
    `${failures} of ${checks.length} checks failed${where}. ` +
    'Put this whole output in a bug report.';
  return { exitCode: EXIT.failed, verdict };
}

function describeMachine(report: Report): string {
  const { version, node, platform, addon, driver, webgpu, distributed } = report;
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
  if (webgpu) {
    rows.push([
      'WebGPU',
      webgpu.adapter?.driver ?? `unavailable. ${webgpu.unavailableReason ?? ''}`,
    ]);
  }
  if (distributed) rows.push(...distributedRows(distributed));
  return tabulate(rows);
}

function rowsOf(checks: readonly Check[]): string[][] {
  return checks.map(({ name, passed, detail }) => ['', name, passed ? 'ok' : 'FAILED', detail]);
}

function describeAdapter({ device, name, isSoftware, totalMemory, checks }: AdapterReport): string {
  const facts = [name, isSoftware ? 'software' : 'hardware', `up to ${showBytes(totalMemory)}`];
  return `${device}: ${facts.join(', ')}\n${tabulate(rowsOf(checks))}`;
}

function describeGpu(gpu: GpuReport): string {
  const { device, name, computeCapability, totalMemory, cublas, checks } = gpu;
  const rows = rowsOf(checks);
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
    report.webgpu = examineWebGpu();
    report.distributed = examineDistributed();
  }

  const { exitCode, verdict } = judge(report);
  const adapter = report.webgpu?.adapter;
  const devices = [...report.gpus.map(describeGpu), ...(adapter ? [describeAdapter(adapter)] : [])];
  const text = [describeMachine(report), ...devices, verdict].join('\n\n');
  return { exitCode, report: { ...report, verdict }, text };
}
