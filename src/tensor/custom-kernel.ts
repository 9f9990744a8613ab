/** Kernels that users compile themselves. */
import { show } from '../core/checks';
import { device } from '../core/device';
import { native } from '../native/addon';
import type { Backend } from '../runtime/backend';
import { backendFor } from '../runtime/devices';
import { checkGeometry, encodeArgument, type LaunchGeometry } from './custom-kernel-arguments';
import { readSignature } from './custom-kernel-signature';
import { mismatchAmong } from './operands';
import { Tensor } from './tensor';

/** A kernel from `cuda.loadKernel`. */
export interface CustomKernel {
  /**
   * Queues the kernel on the GPU of its tensors, which must be contiguous. It records no gradient,
   * and counts as a write to each of them.
   */
  launch(geometry: LaunchGeometry, ...args: (Tensor | number | bigint)[]): void;
}

const firstGpu = () => backendFor(device(0));

function checkSource(ptx: unknown, name: unknown): void {
  if (typeof ptx !== 'string' || typeof name !== 'string') {
    throw new TypeError(
      `cuda.loadKernel takes two strings, not ${show(ptx)} and ${show(name)}. ` +
        "Pass the PTX, as from readFileSync(file, 'utf8'), and the kernel's name.",
    );
  }
  if (/^[^\n]*\.(ptx|cu)$/.test(ptx)) {
    throw new TypeError(
      `cuda.loadKernel: ${show(ptx)} is a file's name. Pass the text of the PTX, as from ` +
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
    `${caller}: the tensors are on ${backend.device}, and a CUDA kernel runs only on a GPU. ` +
      'Move them with cuda().',
  );
}

export function loadKernel(ptx: string, name: string): CustomKernel {
  checkSource(ptx, name);
  const signature = readSignature(ptx, name);

  const compiled = new WeakMap<Backend, number>();
  const compiledFor = (backend: Backend): number => {
    const kernel =
      compiled.get(backend) ?? backend.call(() => native().loadKernel(backend.id, ptx, name));
    compiled.set(backend, kernel);
    return kernel;
  };

  // Now, so that bad PTX fails where it is loaded, and with the compiler's own explanation.
  compiledFor(firstGpu());
  if (!signature) {
    throw new TypeError(`cuda.loadKernel: cannot find the parameters of '${name}'. Pass PTX text.`);
  }

  const { parameters, mostThreads } = signature;
  const caller = `kernel ${name}`;
  return {
    launch(geometry, ...args) {
      const checkedGeometry = checkGeometry(caller, geometry, mostThreads);
      if (args.length !== parameters.length) {
        throw new TypeError(
          `${caller}: expected ${parameters.length} arguments after the geometry, not ` +
            `${args.length}. Pass one for each parameter: ${parameters.map((p) => p.takes).join(', ')}.`,
        );
      }
      const encoded = parameters.map((parameter, position) =>
        encodeArgument(`${caller}: argument ${position + 1}`, parameter, args[position]),
      );
      const tensors = args.filter((argument) => argument instanceof Tensor);
      const backend = gpuOf(caller, tensors);

      const kernel = compiledFor(backend);
      // PTX does not say which of them it writes.
      for (const tensor of tensors) tensor.view.storage.beginWrite();
      backend.call(() => native().launchKernel(backend.id, kernel, checkedGeometry, encoded));
    },
  };
}
