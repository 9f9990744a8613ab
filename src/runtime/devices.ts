/** From the name of a device to its back end. Nothing here falls back to another device. */
import { show } from '../core/checks';
import { addAcceleratorType, CPU, META, parseDevice, type Device } from '../core/device';
import { DeviceUnavailableError } from '../core/errors';
import { hostBackend, metaBackend, type Backend } from './backend';
import { cudaProvider } from './cuda-driver';
import type { Provider } from './provider';
import { webGpuProvider } from './webgpu/provider';

const providers = new Map<string, Provider>();

/** Makes a kind of accelerator usable, until the function that it returns is called. */
export function registerProvider(provider: Provider): () => void {
  const { type } = provider;
  if (providers.has(type)) throw new Error(`'${type}' devices have a provider already.`);
  addAcceleratorType(type);
  providers.set(type, provider);
  return () => providers.delete(type);
}

registerProvider(cudaProvider);
registerProvider(webGpuProvider);

export function providerOf(target: Device): Provider | undefined {
  return providers.get(target.type);
}

/** By provider, and then by index. */
function backendsOf(isWanted: (provider: Provider) => boolean): Backend[] {
  return [...providers.values()].filter(isWanted).flatMap((provider) => provider.backends());
}

/** Every accelerator that can be used. It starts each provider. */
export function allAccelerators(): Backend[] {
  return backendsOf(() => true);
}

/** The accelerators that may hold tensors. */
export function acceleratorBackends(): Backend[] {
  return backendsOf((provider) => provider.hasStarted?.() ?? true);
}

/** The accelerators that a device map may use without being told to. */
export function defaultAccelerators(): Backend[] {
  return backendsOf((provider) => !provider.isOptIn);
}

/** Why a device cannot be used and what to do, or `undefined` if it can. */
export function whyUnavailable(target: Device): string | undefined {
  if (target === CPU || target === META) return undefined;
  const provider = providerOf(target);
  if (!provider) {
    return target.type === 'mps'
      ? "'mps' names the GPU only on macOS. Use 'webgpu', which reaches a GPU on any system."
      : `There is no back end for ${target.type}. Use 'cpu'.`;
  }

  const { type, label } = provider;
  const count = provider.backends().length;
  if ((target.index ?? 0) < count) return undefined;
  if (count === 0) return provider.unavailableReason();
  return count === 1
    ? `There is 1 ${label} device. Use ${type}:0.`
    : `There are ${count} ${label} devices. Use ${type}:0 to ${type}:${count - 1}.`;
}

export function backendFor(target: Device): Backend {
  if (target === CPU) return hostBackend;
  if (target === META) return metaBackend;
  const backend = providerOf(target)?.backends()[target.index ?? 0];
  if (backend) return backend;
  throw new DeviceUnavailableError(target, whyUnavailable(target) as string);
}

function candidateDevice(name: unknown): Device {
  const parsed = typeof name === 'string' ? parseDevice(name) : undefined;
  if (parsed && parsed !== META) return parsed;
  throw new TypeError(`bestDevice: ${show(name)} is not a kind of GPU. Use 'cuda' or 'webgpu'.`);
}

/**
 * The first of the kinds that has a hardware device, and otherwise `cpu`. With no argument it looks
 * only for CUDA. A software adapter is passed over, since the CPU back end is faster.
 */
export function bestDevice(...kinds: readonly string[]): Device {
  const candidates = (kinds.length > 0 ? kinds : ['cuda']).map(candidateDevice);
  const isHardware = (target: Device) => !whyUnavailable(target) && !backendFor(target).isSoftware;
  return candidates.find(isHardware) ?? CPU;
}
