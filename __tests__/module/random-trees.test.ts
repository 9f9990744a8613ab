/** Random trees, ties, edits, moves and driver faults, checked against a plain model after each step. */
import fc from 'fast-check';
import {
  cuda,
  CudaError,
  devicesOf,
  full,
  Module,
  OutOfMemoryError,
  type Parameter,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { parameter, Tracked } from '../support/modules';

const DEVICES = ['cpu', 'cuda:0', 'cuda:1'];
const ELEMENTS = 256;
const BYTES = { float32: ELEMENTS * 4, float16: ELEMENTS * 2 };

interface Weight {
  real: Parameter;
  device: string;
  dtype: keyof typeof BYTES;
  value: number;
}

interface TreeNode {
  real: Module;
  fields: Map<string, Weight | TreeNode>;
  /** Only a decorated module has one. */
  dummyDevice?: string;
  hookCalls: number;
  expectedHookCalls: number;
}

const isNode = (value: Weight | TreeNode) => 'fields' in value;
const childrenOf = (node: TreeNode) => [...node.fields.values()].filter(isNode);
const treeOf = (node: TreeNode): TreeNode[] => [node, ...childrenOf(node).flatMap(treeOf)];

function weightsOf(node: TreeNode): Weight[] {
  return treeOf(node).flatMap(({ fields }) =>
    [...fields.values()].filter((value) => 'value' in value),
  );
}

/** The modules whose `_dummy` counts, in a tree with no weights. */
function dummyHoldersOf(node: TreeNode): TreeNode[] {
  const below = childrenOf(node).flatMap(dummyHoldersOf);
  return below.length > 0 || !node.dummyDevice ? below : [node];
}

function expectedDevices(node: TreeNode): string[] {
  const spanned = weightsOf(node).map(({ device }) => device);
  const devices =
    spanned.length > 0
      ? spanned
      : dummyHoldersOf(node).flatMap(({ dummyDevice }) => dummyDevice ?? []);
  return devices.length > 0 ? [...new Set(devices)] : ['cpu'];
}

function newNode(isDecorated: boolean): TreeNode {
  const real = isDecorated ? new Tracked() : new Module();
  const dummyDevice = isDecorated ? 'cpu' : undefined;
  const node: TreeNode = {
    real,
    fields: new Map(),
    dummyDevice,
    hookCalls: 0,
    expectedHookCalls: 0,
  };
  real.registerTransferHook(() => node.hookCalls++);
  return node;
}

const step = fc.record({
  action: fc.constantFrom(
    'add',
    'add',
    'tie',
    'nest',
    'nest',
    'delete',
    'write',
    'cast',
    'move',
    'move',
    'move',
  ),
  node: fc.nat(5),
  other: fc.nat(50),
  field: fc.constantFrom('a', 'b', 'c'),
  device: fc.constantFrom(...DEVICES),
  isAsync: fc.boolean(),
  fault: fc.option(
    fc.record({ call: fc.constantFrom('allocate', 'copy', 'launch'), after: fc.nat(2) }),
    { freq: 2 },
  ),
});
type Step = typeof step extends fc.Arbitrary<infer T> ? T : never;

class World {
  readonly nodes = [true, true, true, false, false, true].map(newNode);
  readonly weights: Weight[] = [];
  failures = 0;

  constructor(private readonly simulation: ReturnType<typeof simulateCuda>) {}

  async apply(step: Step): Promise<void> {
    const node = this.nodes[step.node];
    const weight = this.weights.at(step.other % this.weights.length);
    const assign = (value: Weight | TreeNode) => {
      Object.assign(node.real, { [step.field]: value.real });
      node.fields.set(step.field, value);
    };

    if (step.action === 'add') {
      const real = parameter(ELEMENTS, step.other, { device: step.device });
      this.weights.push({ real, device: step.device, dtype: 'float32', value: step.other });
      assign(this.weights[this.weights.length - 1]);
    } else if (step.action === 'tie' && weight) {
      assign(weight);
    } else if (step.action === 'nest') {
      const child = this.nodes[step.other % this.nodes.length];
      if (!treeOf(child).includes(node)) assign(child);
    } else if (step.action === 'delete') {
      Reflect.deleteProperty(node.real, step.field);
      node.fields.delete(step.field);
    } else if (step.action === 'write' && weight) {
      using values = full([ELEMENTS], ++weight.value);
      weight.real.copyFrom(values);
    } else if (step.action === 'cast') {
      const dtype = step.other % 2 ? 'float16' : 'float32';
      if (await this.tryMove(node, dtype, step))
        for (const each of weightsOf(node)) each.dtype = dtype;
    } else if (step.action === 'move' && (await this.tryMove(node, step.device, step))) {
      this.recordMove(node, step.device);
    }
  }

  check(): void {
    for (const node of this.nodes) {
      expect(devicesOf(node.real).map(String)).toEqual(expectedDevices(node));
      expect(node.hookCalls).toBe(node.expectedHookCalls);
    }
    for (const { real, device, dtype, value } of this.weights) {
      const values = new Set(real.toArray() as number[]);
      expect([String(real.device), real.dtype, ...values]).toEqual([device, dtype, value]);
    }
    for (const gpu of DEVICES.slice(1)) {
      const resident = this.weights.filter(({ device }) => device === gpu);
      expect(cuda.memoryAllocated(gpu)).toBe(
        resident.reduce((sum, { dtype }) => sum + BYTES[dtype], 0),
      );
    }
  }

  private async tryMove(
    node: TreeNode,
    target: string,
    { fault, isAsync }: Step,
  ): Promise<boolean> {
    using _fault = fault ? this.simulation.fail(fault.call, { after: fault.after }) : undefined;
    try {
      await (isAsync ? node.real.toAsync(target) : Promise.resolve(node.real.to(target)));
      return true;
    } catch (error) {
      if (!fault || !(error instanceof CudaError || error instanceof OutOfMemoryError)) throw error;
      this.failures++;
      return false;
    }
  }

  private recordMove(root: TreeNode, target: string): void {
    const weights = new Set(weightsOf(root).filter(({ device }) => device !== target));
    const dummies = new Set(
      treeOf(root).filter(({ dummyDevice }) => (dummyDevice ?? target) !== target),
    );
    for (const node of this.nodes) {
      const held = weightsOf(node);
      const isAffected =
        held.length > 0
          ? held.some((each) => weights.has(each))
          : dummyHoldersOf(node).some((each) => dummies.has(each));
      if (isAffected) node.expectedHookCalls++;
    }
    for (const weight of weights) weight.device = target;
    for (const node of dummies) node.dummyDevice = target;
  }
}

test('devices, hook calls, values and memory always match a plain model', async () => {
  let failures = 0;
  const steps = fc.array(step, { minLength: 15, maxLength: 40 });
  await fc.assert(
    fc.asyncProperty(steps, fc.boolean(), fc.boolean(), async (script, peerAccess, cacheMemory) => {
      using simulation = simulateCuda({ devices: 2, memory: '64MiB', peerAccess, cacheMemory });
      const world = new World(simulation);
      for (const each of script) {
        await world.apply(each);
        world.check();
      }
      failures += world.failures;
    }),
    { seed: 20261, numRuns: 120 },
  );
  // The faults must really have struck, or the rollback went untested.
  expect(failures).toBeGreaterThan(10);
});
