/** Kernels that users compile themselves. */
import { checkInteger, checkOptions, show, showList } from '../core/checks';
import { device } from '../core/device';
import { showText } from '../core/text';
import { warnOnce } from '../core/warnings';
import { native } from '../native/addon';
import type { Backend } from '../runtime/backend';
import { backendFor } from '../runtime/devices';
import { isRecording } from './autograd/mode';
import { checkGeometry, encodeArgument, type LaunchGeometry } from './custom-kernel-arguments';
import { findEntry, readSignature, type KernelParameter } from './custom-kernel-signature';
import { mismatchAmong } from './operands';
import { Tensor } from './tensor';

/** What PTX does not say about a kernel. Positions count its parameters from 0. */
export interface LoadKernelOptions {
  /** The tensors that the kernel writes. The default is all of them. */
  writes?: readonly number[];
  /** The 16-bit floats passed by value that are bfloat16. The others are float16. */
  bfloat16?: readonly number[];
}

/** A kernel from `cuda.loadKernel`. */
export interface CustomKernel {
  /**
   * Queues the kernel on the GPU of its tensors, which must be contiguous. It records no gradient,
   * and counts as a write to each tensor in `writes`.
   */
  launch(geometry: LaunchGeometry, ...args: (Tensor | number | bigint | Uint8Array)[]): void;
}

const CALLER = 'cuda.loadKernel';
const MAX_PTX_LENGTH = 256 * 2 ** 20;

const firstGpu = () => backendFor(device(0));

function checkSource(ptx: unknown, name: unknown): void {
  if (typeof ptx !== 'string' || typeof name !== 'string') {
    throw new TypeError(
      `${CALLER} takes two strings, not ${show(ptx)} and ${show(name)}. ` +
        "Pass the PTX, as from readFileSync(file, 'utf8'), and the kernel's name.",
    );
  }
  if (ptx.length > MAX_PTX_LENGTH) {
    throw new RangeError(
      `${CALLER}: the PTX has ${ptx.length} characters, and the limit is ${MAX_PTX_LENGTH}. ` +
        'Compile the kernels into several files.',
    );
  }
  if (/^[^\n]*\.(ptx|cu)$/.test(ptx)) {
    throw new TypeError(
      `${CALLER}: ${show(ptx)} is a file's name. Pass the text of the PTX, as from ` +
        "readFileSync(file, 'utf8').",
    );
  }
}

function gpuOf(caller: string, tensors: readonly Tensor[]): Backend {
  if (tensors.length === 0) return firstGpu();
  const { backend } = tensors[0].view;
  if (tensors.some(({ view }) => view.backend !== backend)) throw mismatchAmong(caller, tensors);
  if (backend.device.type === 'cuda') return backend;
  throw new TypeError(
    `${caller}: the tensors are on ${backend.device}, and a CUDA kernel runs only on a CUDA GPU. ` +
      'Move them with cuda().',
  );
}

/** A copy of an option that lists parameters, each of which must be `wanted`. */
function checkPositions(
  option: keyof LoadKernelOptions,
  value: unknown,
  parameters: readonly KernelParameter[],
  wanted: { readonly noun: string; fits(parameter: KernelParameter): boolean },
): Set<number> | undefined {
  if (value === undefined) return undefined;
  if (!Array.isArray(value)) {
    throw new TypeError(`${CALLER}: ${option} is ${show(value)}. Give an array of positions.`);
  }
  const positions = new Set<number>();
  for (const item of value) {
    const position = checkInteger(CALLER, `a position in ${option}`, item, 0);
    const parameter = parameters.at(position);
    const remedy = 'Count the parameters from 0.';
    if (!parameter) {
      throw new RangeError(
        `${CALLER}: ${option} lists ${position}, but the kernel has ${parameters.length} ` +
          `parameters. ${remedy}`,
      );
    }
    if (!wanted.fits(parameter)) {
      throw new TypeError(
        `${CALLER}: ${option} lists ${position}, which the kernel declares as ${parameter.type} ` +
          `and is not ${wanted.noun}. ${remedy}`,
      );
    }
    positions.add(position);
  }
  return positions;
}

/** The parameters, with what the options add to them. */
function applyOptions(parameters: readonly KernelParameter[], options: LoadKernelOptions = {}) {
  const writes = checkPositions('writes', options.writes, parameters, {
    noun: 'a pointer',
    fits: ({ takes }) => takes.includes('tensor'),
  });
  const bfloat16 = checkPositions('bfloat16', options.bfloat16, parameters, {
    noun: 'a 16-bit value',
    fits: ({ bytes }) => bytes === 2,
  });
  return parameters.map((parameter, position) => ({
    ...parameter,
    ...(bfloat16?.has(position) && ({ takes: 'float', floatFormat: 'bfloat16' } as const)),
    countsAsWrite: writes?.has(position) ?? true,
    mayWrite: writes?.has(position) ?? parameter.mayWrite,
  }));
}

/** A launch is not in the graph, so `backward()` would pass over it in silence. */
function warnOfGradient(caller: string, position: number, tensor: Tensor, mayWrite: boolean): void {
  if (!tensor.requiresGrad) return;
  const subject = `${caller}: argument ${position + 1}`;
  const isLeaf = tensor.wantsGradient;
  if (mayWrite && !isLeaf) {
    warnOnce(
      'MODULE_DEVICE_NO_GRADIENT',
      `${caller} writes`,
      `${subject} was computed with gradients, and the kernel may overwrite it, so backward() ` +
        'would give the gradient of its old values. Write to a new tensor inside ' +
        'defineOperation(), or, if the kernel only reads it, leave it out of { writes }.',
    );
  } else if (isRecording()) {
    warnOnce(
      'MODULE_DEVICE_NO_GRADIENT',
      `${caller} reads`,
      `${subject} requires a gradient, but a launch records none, so backward() will not reach ` +
        'it through this kernel. Wrap the launch in defineOperation() with a backward, or in ' +
        'noGrad() if it needs none.',
    );
  }
}

export function loadKernel(ptx: string, name: string, options?: LoadKernelOptions): CustomKernel {
  checkSource(ptx, name);
  checkOptions(CALLER, options, ['writes', 'bfloat16']);
  const entry = findEntry(ptx, name);

  const compiled = new WeakMap<Backend, number>();
  const compiledFor = (backend: Backend): number => {
    const kernel =
      compiled.get(backend) ?? backend.call(() => native().loadKernel(backend.id, ptx, name));
    compiled.set(backend, kernel);
    return kernel;
  };

  // Now, so that bad PTX fails where it is loaded, and with the compiler's own explanation.
  compiledFor(firstGpu());
  if (!entry) {
    throw new TypeError(`${CALLER}: cannot find the parameters of ${show(name)}. Pass PTX text.`);
  }

  const signature = readSignature(entry);
  const parameters = applyOptions(signature.parameters, options);
  const caller = `kernel ${showText(name)}`;
  return {
    launch(geometry, ...args) {
      const checkedGeometry = checkGeometry(caller, geometry, signature.maxThreads);
      if (args.length !== parameters.length) {
        const kinds = showList(
          parameters.map(({ takes }) => takes),
          32,
        );
        throw new TypeError(
          `${caller}: expected ${parameters.length} arguments after the geometry, not ` +
            `${args.length}. Pass one for each parameter: ${kinds}.`,
        );
      }
      const encoded = parameters.map((parameter, position) =>
        encodeArgument(`${caller}: argument ${position + 1}`, parameter, args[position]),
      );
      const tensors = args.filter((argument) => argument instanceof Tensor);
      const backend = gpuOf(caller, tensors);

      const kernel = compiledFor(backend);
      args.forEach((argument, position) => {
        if (!(argument instanceof Tensor)) return;
        const { countsAsWrite, mayWrite } = parameters[position];
        warnOfGradient(caller, position, argument, mayWrite);
        if (countsAsWrite) argument.view.storage.beginWrite();
      });
      backend.call(() => native().launchKernel(backend.id, kernel, checkedGeometry, encoded));
    },
  };
}
