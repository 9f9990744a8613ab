/** How much of each device a plan may count on. */
import { CPU, type Device } from '../core/device';
import { sumOf } from '../core/lists';
import { MIB } from '../core/size';
import { hostBackend, type Backend } from '../runtime/backend';
import { backendFor, defaultAccelerators } from '../runtime/devices';
import { footprintOf } from '../runtime/extent';
import { releaseUnusedMemory } from '../runtime/out-of-memory';
import type { View } from '../runtime/view';
import { DISK, isAccelerator, type Budgets } from './device-map';
import type { DeviceBudget } from './packing';

/** The share of a device's free memory that weights get, where the user has set no budget. */
const WEIGHT_SHARE = 0.9;

/** The pinned buffers of one copy stream, which on an integrated GPU come out of the same memory. */
const STAGING_BYTES = 4 * MIB;

export interface Capacity {
  /** By kind, and then by index. */
  readonly accelerators: readonly DeviceBudget[];
  readonly cpu: DeviceBudget;
  readonly disk: number;
  /** What may be offloaded to the CPU, given what a plan takes of each accelerator. */
  offloadRoomOnCpu(usedOn: (device: Device) => number): number;
}

function shareOf(bytes: number): number {
  return Math.floor(bytes * WEIGHT_SHARE);
}

function acceleratorsIn(budgets: Budgets | undefined): Backend[] {
  if (!budgets) return defaultAccelerators();
  const named = [...budgets.keys()].filter(isAccelerator).filter((one) => budgets.get(one) !== 0);
  return named.sort((a, b) => a.type.localeCompare(b.type) || a.index - b.index).map(backendFor);
}

/** Garbage and the allocator's cache are given back first, so that they count as free. */
function freeOn(backend: Backend): number {
  const users = backend.sharesHostMemory ? [backend, hostBackend] : [backend];
  if (users.some((user) => user.memoryStats().reserved > 0)) releaseUnusedMemory(users);
  return backend.freeBytes();
}

/** `current` is what the model holds now: that memory is the model's to use again. */
export function capacityFor(budgets: Budgets | undefined, current: readonly View[]): Capacity {
  const heldOn = (backend: Backend) =>
    footprintOf(
      current.filter((view) => view.backend === backend),
      backend,
    );
  const heldOnCpu = heldOn(hostBackend);

  const accelerators = acceleratorsIn(budgets).map((backend) => {
    const { device, sharesHostMemory: isIntegrated } = backend;
    const free = freeOn(backend);
    // On an integrated GPU a weight that leaves the CPU makes room, but only once the move commits.
    const freedLater = isIntegrated ? heldOnCpu : 0;
    const staging = isIntegrated ? STAGING_BYTES : 0;
    const room = Math.max(0, free + heldOn(backend) + freedLater - staging);
    // The rest of the process lives in an integrated GPU's memory too, so no budget gets it all.
    const limit = isIntegrated ? shareOf(room) : room;
    const budget = Math.min(limit, budgets?.get(device) ?? shareOf(room));
    return {
      device,
      budget,
      free: Math.max(shareOf(free), free - freedLater),
      limit,
      isIntegrated,
    };
  });

  // The host can swap, and can drop cached files, so a budget that the user set for it stands.
  const budget = budgets?.get(CPU) ?? shareOf(hostBackend.memoryInfo().free + heldOnCpu);

  const offloadRoomOnCpu = (usedOn: (device: Device) => number): number => {
    const integrated = accelerators.filter(({ isIntegrated }) => isIntegrated);
    if (integrated.length === 0) return accelerators.length > 0 ? budget : 0;
    // The CPU has only what the GPU leaves of the memory that they share.
    const used = sumOf(integrated, ({ device }) => usedOn(device));
    return Math.min(budget, integrated[0].limit - used);
  };

  const cpu = { device: CPU, budget, free: Infinity };
  return { accelerators, cpu, disk: budgets?.get(DISK) ?? Infinity, offloadRoomOnCpu };
}
