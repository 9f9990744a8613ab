/** The doctor's tests of one GPU. They also show what only real hardware can: that our kernels run. */
import { randomBytes } from 'node:crypto';
import { CPU, type Device } from '../core/device';
import { MIB, showBytes } from '../core/size';
import { QuantizedLinear } from '../quantization/layers';
import { backendFor } from '../runtime/devices';
import { launch } from '../runtime/launch';
import { manualSeed } from '../runtime/random';
import { ones, rand, randn, tensor, zeros } from '../tensor/create';
import { where } from '../tensor/functions';
import type { Tensor } from '../tensor/tensor';
import { tidy } from '../tensor/tidy';
import { rmsNorm, rotaryEmbedding, scaledDotProductAttention } from '../tensor/transformer';

export interface Check {
  name: string;
  passed: boolean;
  detail: string;
}

/** What the tests must know of a GPU. */
export interface GpuFacts {
  /** What it is, if it is not hardware: such as 'the simulator'. */
  imitation: string | undefined;
  /** The GPUs of its kind, itself included. */
  peers: readonly Device[];
  multiprocessors: number;
}

/** Makes normal random numbers on the CPU, and hands them over on the device under test. */
type Inputs = (...shape: number[]) => Tensor;

interface Family {
  /** Relative to the largest value of a result. 0 asks for the same numbers. */
  tolerance: number;
  /** `target` is the CPU, and then the GPU. */
  compute(inputs: Inputs, target: Device, facts: GpuFacts): Tensor[];
}

/** Both forms of each product. cuBLAS does not take the strides of the second, so ours runs too. */
function products(inputs: Inputs, m: number, n: number, k: number): Tensor[] {
  const factors = [inputs(k, n), inputs(n, k).transpose(0, 1)];
  const scattered = inputs(m, k, 2).slice(2, 0, 1).squeeze(2);
  return factors.flatMap((b) => [inputs(m, k).matmul(b), scattered.matmul(b)]);
}

const FAMILIES: Readonly<Record<string, Family>> = {
  casts: {
    tolerance: 0,
    compute: (inputs) => {
      const x = inputs(33, 20).transpose(0, 1);
      const dtypes = ['float16', 'bfloat16', 'float64', 'int64', 'int8', 'bool'] as const;
      return [x.contiguous(), inputs(64).clone(), ...dtypes.map((dtype) => x.to(dtype))];
    },
  },
  elementwise: {
    tolerance: 1e-5,
    compute: (inputs) =>
      [inputs(9, 64), inputs(9, 63)].flatMap((x) => [
        x.gelu().add(x.sin()),
        x.abs().pow(1.5).div(x.exp().add(1)),
        where(x.gt(0), x, -1),
        x.mul(100).to('int32').mul(3),
      ]),
  },
  reductions: {
    tolerance: 1e-4,
    compute: (inputs) => {
      const x = inputs(3, 5000).abs();
      return [x.sum(1), x.mean(0), x.max(), x.argmax(1), x.gt(1).sum(), x.to('int32').max(0)];
    },
  },
  'softmax, layer norm': {
    tolerance: 1e-4,
    compute: (inputs) =>
      [inputs(5, 40), inputs(3, 1000)].flatMap((x) => {
        const [normalised, line] = [x.clone(), inputs(x.shape[1])];
        launch('layerNorm', [normalised.view, x.view, line.view, line.view], [1e-5]);
        return [x.softmax(), x.logSoftmax(), normalised];
      }),
  },
  matmul: {
    tolerance: 1e-5,
    compute: (inputs, _target, { multiprocessors }) => [
      ...[2, 20, 70].flatMap((m) => products(inputs, m, 67, 45)),
      // The largest tile is used only when there is one for every multiprocessor.
      ...products(inputs, 128 * multiprocessors, 100, 10),
      inputs(3, 5, 7).to('int32').matmul(inputs(7, 4).to('int32')),
    ],
  },
  'matmul in halves': {
    tolerance: 1e-2,
    compute: (inputs) =>
      (['float16', 'bfloat16'] as const).flatMap((dtype) => {
        const halves: Inputs = (...shape) => inputs(...shape).to(dtype);
        return [2, 70].flatMap((m) => products(halves, m, 40, 24));
      }),
  },
  'packed weights': {
    // The CPU rounds a product's input to 16 bits.
    tolerance: 1e-3,
    compute: (inputs, device) =>
      (['q8_0', 'q4_0'] as const).flatMap((format) => {
        using layer = new QuantizedLinear(96, 9, { format, device });
        return [1, 20].map((rows) => layer.forward(inputs(rows, 96)));
      }),
  },
  attention: {
    tolerance: 1e-4,
    compute: (inputs) => {
      const attend = (queries: number, keys: number) => {
        const [key, value] = [inputs(1, 1, keys, 8), inputs(1, 1, keys, 8)];
        return scaledDotProductAttention(inputs(1, 2, queries, 8), key, value, { causal: true });
      };
      // One query has its keys split, if they are this many.
      return [attend(1, 600), attend(20, 30)];
    },
  },
  'RMS norm, rotary': {
    tolerance: 1e-5,
    compute: (inputs) => [
      rmsNorm(inputs(5, 40), inputs(40)),
      rotaryEmbedding(inputs(2, 5, 8), inputs(5, 4), inputs(5, 4)),
    ],
  },
  'sorting, cumsum': {
    tolerance: 1e-5,
    compute: (inputs) => {
      const x = inputs(2, 300);
      return [x.sort().indices, x.topk(5).indices, x.cumsum(1)];
    },
  },
  indexing: {
    tolerance: 1e-5,
    compute: (inputs) => {
      const table = inputs(7, 50);
      table.requiresGrad = true;
      const rows = table.indexSelect(0, tensor(Int32Array.of(6, 0, 6, 3)).to(table.device));
      rows.mul(inputs(4, 50)).sum().backward();
      return [rows, table.grad as Tensor];
    },
  },
  random: {
    tolerance: 0,
    compute: (_inputs, device) => [rand([1001], { device }), randn([1001], { device })],
  },
  optimizers: {
    tolerance: 1e-5,
    compute: (inputs) => {
      const [weight, gradient, mean] = [inputs(300), inputs(300), inputs(300)];
      const variance = inputs(300).abs();
      const views = [weight.view, gradient.view, mean.view] as const;
      launch('sgd', views, [0.1, 0.9, 0.01]);
      launch('adamW', [...views, variance.view], [0.1, 0.9, 0.999, 1e-8, 0.01, 2]);
      return [weight, mean, variance];
    },
  },
};

/** `test` gives what to show when it passes, and throws when it does not. */
export function attempt(name: string, test: () => string): Check {
  try {
    return { name, passed: true, detail: tidy(test) };
  } catch (error) {
    return { name, passed: false, detail: (error as Error).message };
  }
}

/** NaN if either holds one. */
function relativeError(expected: Tensor, actual: Tensor): number {
  return actual.sub(expected).abs().max().item() / expected.abs().max().item();
}

function compareWithCpu(family: Family, gpu: Device, facts: GpuFacts): string {
  const [expected, actual] = [CPU, gpu].map((target) => {
    manualSeed(0);
    const results = family.compute((...shape) => randn(shape).to(target), target, facts);
    return results.map((result) => result.cpu().to('float32'));
  });
  const error = Math.max(...expected.map((result, at) => relativeError(result, actual[at])));
  if (error <= family.tolerance) {
    return error === 0 ? 'the same as the CPU' : `within ${error.toExponential(0)} of the CPU`;
  }
  throw new Error(
    `differs from the CPU by ${error.toPrecision(2)}; ${family.tolerance} is allowed`,
  );
}

function testCopies(gpu: Device, { peers }: GpuFacts): string {
  const sent = randomBytes(MIB + 1);
  const resident = tensor(sent).to(gpu);
  for (const peer of peers) {
    if (!sent.equals(resident.to(peer).cpu().toTypedArray() as Uint8Array)) {
      throw new Error(`bytes changed on the way from ${gpu} through ${peer}`);
    }
  }
  return peers.length > 1 ? 'unchanged, also through the other GPUs' : 'unchanged';
}

function measureBandwidth(gpu: Device, { imitation }: GpuFacts): string {
  const { free } = backendFor(gpu).memoryInfo();
  const bytes = Math.min((imitation ? 4 : 256) * MIB, Math.floor(free / 4));
  const host = ones([bytes], { dtype: 'uint8' });
  const resident = zeros([bytes], { dtype: 'uint8', device: gpu });
  const rate = (target: Tensor, source: Tensor) => {
    // The first copy also pins the staging buffers.
    target.copyFrom(source);
    const start = performance.now();
    target.copyFrom(source);
    return (bytes / 1e6 / (performance.now() - start)).toFixed(1);
  };
  const rates = `${rate(resident, host)} GB/s up and ${rate(host, resident)} GB/s down`;
  return `${rates}, for ${showBytes(bytes)}${imitation ? ` (${imitation}'s, not a GPU's)` : ''}`;
}

export function selfTest(gpu: Device, facts: GpuFacts): Check[] {
  const checks = [attempt('copies', () => testCopies(gpu, facts))];
  for (const [name, family] of Object.entries(FAMILIES)) {
    checks.push(attempt(name, () => compareWithCpu(family, gpu, facts)));
  }
  checks.push(attempt('bandwidth', () => measureBandwidth(gpu, facts)));
  return checks;
}
