/** A small accelerator without CUDA, added through the provider seam alone. */
import {
  describePlacement,
  device,
  DeviceMismatchError,
  dispatchModel,
  emptyCache,
  inferDeviceMap,
  Linear,
  listDevices,
  memoryStats,
  Module,
  module_device,
  onDeviceTransfer,
  ones,
  OutOfMemoryError,
  Sequential,
  synchronize,
  warmUp,
  type Device,
  type Tensor,
} from 'module-device';
import { Backend, hostBackend } from '../../src/runtime/backend';
import { registerProvider } from '../../src/runtime/devices';
import { expectClose } from '../support/close';
import { useSimulation, WEBGPU_DEVICES } from '../support/devices';

const CAPACITY = 64 * 1024;
const GRANULE = 1024;

/** It keeps its buffers in host memory and runs the CPU's kernels, within a capacity of its own. */
class ToyBackend extends Backend {
  readonly calls: string[] = [];
  private readonly sizes = new Map<number, number>();
  private peak = 0;

  constructor() {
    const facts = { isAccelerator: true, allocationGranule: GRANULE, sharesHostMemory: false };
    super(device('toy:0'), hostBackend.id, facts);
  }

  override allocate(bytes: number, exactFit: boolean): number {
    const size = this.allocationSize(bytes);
    if (size > this.memoryInfo().free) return 0;
    const buffer = super.allocate(bytes, exactFit);
    this.sizes.set(buffer, size);
    this.peak = Math.max(this.peak, this.memoryStats().allocated);
    return buffer;
  }

  override free(buffer: number): void {
    this.sizes.delete(buffer);
    super.free(buffer);
  }

  override memoryStats() {
    const allocated = [...this.sizes.values()].reduce((sum, size) => sum + size, 0);
    return { allocated, reserved: allocated, peakAllocated: this.peak };
  }

  override memoryInfo() {
    return { free: CAPACITY - this.memoryStats().allocated, total: CAPACITY };
  }

  override warmUp(): Promise<void> {
    this.calls.push('warmUp');
    return Promise.resolve();
  }

  override synchronize(): void {
    this.calls.push('synchronize');
  }

  override emptyCache(): void {
    this.calls.push('emptyCache');
  }
}

@module_device()
class Net extends Module {
  declare readonly device: Device;
  readonly arrivals: string[] = [];
  layers: Sequential;

  constructor(depth: number) {
    super();
    this.layers = new Sequential(...Array.from({ length: depth }, () => new Linear(64, 64)));
  }

  @onDeviceTransfer
  arrived(target: Device) {
    this.arrivals.push(String(target));
  }

  forward(input: Tensor): Tensor {
    return this.layers.forward(input);
  }
}

const LAYER_BYTES = 64 * 64 * 4 + GRANULE;

let toy: ToyBackend;
let unregister: () => void;

useSimulation({ devices: 0 });
beforeEach(() => {
  unregister = registerProvider({
    type: 'toy',
    label: 'toy',
    backends: () => [toy],
    unavailableReason: () => 'It is unplugged.',
  });
  toy = new ToyBackend();
});
afterEach(() => unregister());

test('its device is listed, and the functions for any device reach it', async () => {
  expect(listDevices().map(String)).toEqual(['cpu', ...WEBGPU_DEVICES, 'toy:0']);
  await warmUp('toy');
  synchronize('toy');
  emptyCache();
  expect(toy.calls).toEqual(['warmUp', 'synchronize', 'emptyCache']);
  expect(() => synchronize('toy:1')).toThrow('There is 1 toy device. Use toy:0.');
});

test('a decorated model moves to it, runs its hooks and computes there', async () => {
  const model = new Net(2);
  const expected = model.forward(ones([1, 64]));

  await model.toAsync('toy');
  expect(model.arrivals).toEqual(['toy:0']);
  expect(memoryStats('toy').allocated).toBe(2 * LAYER_BYTES);

  const output = model.forward(ones([1, 64], { device: 'toy' }));
  expectClose(output, expected);
  expect(() => output.toTypedArray()).toThrow('this tensor is on toy:0');
  expect(() => model.forward(ones([1, 64]))).toThrow(DeviceMismatchError);
});

test('a move that does not fit leaves the model whole and the device empty', () => {
  const layers = new Net(6).layers;
  expect(() => layers.to('toy')).toThrow(OutOfMemoryError);
  expect(layers.parameters().map((weight) => weight.device.type)).toEqual(Array(12).fill('cpu'));
  expect(memoryStats('toy').allocated).toBe(0);
  expect(toy.calls).toContain('emptyCache');
});

test('a model that is too large is planned on it, and streams its other weights', async () => {
  const model = new Net(6);
  const expected = model.forward(ones([1, 64]));

  const map = inferDeviceMap(model);
  expect(new Set(Object.values(map).map(String))).toEqual(new Set(['toy:0', 'cpu']));
  await dispatchModel(model, map);

  expect(describePlacement(model).map((row) => row.storedOn)).toContain('toy:0');
  expectClose(model.forward(ones([1, 64])), expected);
});
