/** Large products, against the fastest library at hand. */
import { createRequire } from 'node:module';
import { Linear, randn, type DType } from 'module-device';
import { speedRow, speedRows, timeOn, type Benchmark, type Row } from './harness';
import { inTurns, runPython, type Times } from './python';
import { sized } from './settings';

const CALLS = 10;

const NEAR_FASTEST = { text: '90% of the fastest library', leastSpeedup: 0.9 };
const NEARER_FASTEST = { text: '95% of the fastest library', leastSpeedup: 0.95 };

function fastestOf(references: Times): [string, number | undefined] {
  return (
    Object.entries(references)
      .sort((a, b) => a[1] - b[1])
      .at(0) ?? ['', undefined]
  );
}

function square(
  side: number,
  device: string,
  dtype: DType,
  target = NEAR_FASTEST,
  variables?: NodeJS.ProcessEnv,
): Row {
  using a = randn([side, side], { device, dtype });
  using b = randn([side, side], { device, dtype });
  const plan = { task: 'square', side, device, dtype, calls: CALLS };
  const { seconds, references } = inTurns(
    device === 'cpu' ? 7 : 1,
    () => timeOn(device, () => a.matmul(b), CALLS),
    () => runPython('matmul.py', plan, variables),
  );
  const title = `${side}³ matmul, ${device === 'cpu' ? 'CPU' : 'GPU'}, ${dtype}`;
  return speedRow(title, seconds, fastestOf(references), target);
}

interface InstructionSets {
  instructionSets(): string[];
  useInstructionSet(name: string): void;
}

/** What keeps PyTorch's own kernels, MKL, oneDNN and OpenBLAS from using AVX-512. */
const AVX2_ONLY = {
  ATEN_CPU_CAPABILITY: 'avx2',
  MKL_ENABLE_INSTRUCTIONS: 'AVX2',
  ONEDNN_MAX_CPU_ISA: 'AVX2',
  OPENBLAS_CORETYPE: 'Haswell',
};

function squareWithAvx2(side: number): Row[] {
  // The choice of instruction set is not public.
  const internal = createRequire(require.resolve('module-device'))('./native/addon') as {
    addon(): InstructionSets;
  };
  const available = internal.addon().instructionSets();
  if (!available.includes('avx2')) {
    return [{ measure: 'Matmul with AVX2', ours: 'not measured: this processor has no AVX2' }];
  }
  internal.addon().useInstructionSet('avx2');
  // Where AVX2 is the best there is, each library keeps its own choice of kernels.
  const variables = available[0] === 'avx2' ? {} : AVX2_ONLY;
  const row = square(side, 'cpu', 'float32', NEARER_FASTEST, variables);
  return [{ ...row, measure: `${row.measure}, with AVX2` }];
}

/** A layer of SmolLM2-135M on a prompt. On most processors, libraries are faster in float32. */
function promptLayer(): Row[] {
  const [rows, inputs, outputs] = sized([512, 576, 1536], [8, 8, 8]);
  using layer = new Linear(inputs, outputs, { bias: false, dtype: 'bfloat16' });
  using x = randn([rows, inputs], { dtype: 'bfloat16' });
  const plan = { task: 'linear', rows, inputs, outputs, calls: CALLS };
  const { seconds, references } = inTurns(
    5,
    () => timeOn('cpu', () => layer.forward(x), CALLS),
    () => runPython('matmul.py', plan),
  );
  return speedRows(
    `Linear(${inputs}, ${outputs}) on ${rows} rows, CPU, bfloat16`,
    seconds,
    references,
  );
}

export const matmul: Benchmark[] = [
  { name: 'matmul/cpu', run: () => [square(sized(1024, 16), 'cpu', 'float32')] },
  { name: 'matmul/avx2', run: () => squareWithAvx2(sized(1024, 16)) },
  { name: 'matmul/bfloat16-prompt', run: promptLayer },
  ...(['float32', 'float16'] as const).map((dtype) => ({
    name: `matmul/gpu-${dtype}`,
    needsGpu: true,
    run: () => [square(sized(4096, 16), 'cuda', dtype)],
  })),
];
