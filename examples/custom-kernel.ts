/** Adds a fused operation: a CUDA kernel on a GPU, and the built-in operations anywhere else. */
import { readFileSync } from 'node:fs';
import { cuda, empty, randn, tidy, type CustomKernel, type Tensor } from 'module-device';
import { useGpus } from './gpus';

/** Compiled from kernels/swiglu.cu. The path is from the repository's root. */
const PTX_FILE = 'examples/kernels/swiglu.ptx';
const THREADS = 256;

let kernel: CustomKernel | undefined;

/** `silu(gate) * up`. The kernel records no gradient, so training takes the plain form too. */
function swiglu(gate: Tensor, up: Tensor): Tensor {
  return tidy(() => {
    // A kernel sees only addresses, so dtypes and sizes are ours to check.
    const suitsKernel = (x: Tensor) =>
      x.device.type === 'cuda' && x.dtype === 'float32' && x.numel > 0 && !x.requiresGrad;
    const sameShape = gate.shape.join() === up.shape.join();
    if (!sameShape || !suitsKernel(gate) || !suitsKernel(up)) return gate.silu().mul(up);

    kernel ??= cuda.loadKernel(readFileSync(PTX_FILE, 'utf8'), 'swiglu');
    const out = empty(gate.shape, { device: gate.device });
    const geometry = { grid: Math.ceil(out.numel / THREADS), block: THREADS };
    kernel.launch(geometry, out, gate.contiguous(), up.contiguous(), out.numel);
    return out;
  });
}

using _gpus = useGpus(1);

const gate = randn([8, 1000]);
const up = randn([8, 1000]);
const fused = swiglu(gate.cuda(), up.cuda());
const difference = fused.cpu().sub(swiglu(gate, up)).abs().max().item();

console.log(`Fused: ${String(fused)}`);
console.log(`Largest difference from the CPU: ${difference.toExponential(1)}`);
