/** Random models under random budgets: a plan loads, computes the same, and keeps to its budget. */
import fc from 'fast-check';
import {
  cuda,
  describePlacement,
  dispatchModel,
  inferDeviceMap,
  Linear,
  manualSeed,
  Module,
  ModuleList,
  noSplit,
  Parameter,
  randn,
  tidy,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { expectClose } from '../support/close';
import { useFolder } from '../support/files';
import { run } from './models';

const WIDTH = 16;
const GRANULE = 512;

/** Each activation takes one granule, and few are alive at a time. */
const ACTIVATIONS = 16 * GRANULE;

type Design =
  | { kind: 'mlp'; hidden: number; isTied: boolean }
  | { kind: 'chain' | 'shifted' | 'residual'; parts: Design[] };

const designs = fc.letrec<{ design: Design }>((tie) => ({
  design: fc.oneof(
    { maxDepth: 2 },
    fc.record({
      kind: fc.constant('mlp' as const),
      hidden: fc.integer({ min: 1, max: 128 }),
      isTied: fc.boolean(),
    }),
    fc.record({
      kind: fc.constantFrom('chain', 'shifted', 'residual'),
      parts: fc.array(tie('design'), { minLength: 1, maxLength: 3 }),
    }),
  ),
})).design;

type Layer = Module & { forward(x: Tensor): Tensor };

/** Called by each layer while its weights are on their device. */
let observe: () => void = () => undefined;

class Observed extends Linear {
  override forward(x: Tensor): Tensor {
    observe();
    return super.forward(x);
  }
}

class Chain extends Module {
  layers: ModuleList<Layer>;

  constructor(layers: Layer[]) {
    super();
    this.layers = new ModuleList(layers);
  }

  forward(x: Tensor): Tensor {
    let y = x.detach();
    for (const layer of this.layers) {
      using previous = y;
      y = tidy(() => layer.forward(previous));
    }
    return y;
  }
}

class Shifted extends Chain {
  shift = new Parameter(randn([WIDTH]));

  override forward(x: Tensor): Tensor {
    return super.forward(x.add(this.shift));
  }
}

@noSplit
class Residual extends Chain {
  override forward(x: Tensor): Tensor {
    return x.add(super.forward(x));
  }
}

function build(design: Design, tiedByHidden: Map<number, Parameter>): Layer {
  if (design.kind !== 'mlp') {
    const Class = { chain: Chain, shifted: Shifted, residual: Residual }[design.kind];
    return new Class(design.parts.map((part) => build(part, tiedByHidden)));
  }
  const hidden = design.isTied ? 32 : design.hidden;
  const up = new Observed(WIDTH, hidden);
  if (design.isTied) tiedByHidden.set(hidden, (up.weight = tiedByHidden.get(hidden) ?? up.weight));
  return new Chain([up, new Observed(hidden, WIDTH)]);
}

const rounded = (bytes: number) => Math.ceil(bytes / GRANULE) * GRANULE;
const sum = (sizes: number[]) => sizes.reduce((total, size) => total + size, 0);

/** An upper bound on what must be on one GPU at once, worked out without the planner. */
function largestNeed(module: Module): number {
  const bytesOf = (tensors: Tensor[]) => sum(tensors.map(({ nbytes }) => rounded(nbytes)));
  if (module instanceof Residual || module instanceof Linear) return bytesOf(module.parameters());
  const own = module instanceof Shifted ? bytesOf([module.shift]) : 0;
  return own + Math.max(...module.children().map(largestNeed));
}

const folder = useFolder();

it('plans, loads and runs random models within random budgets', async () => {
  const share = fc.integer({ min: 1, max: 70 });
  const cases = fc.record({
    parts: fc.array(designs, { minLength: 2, maxLength: 4 }),
    gpuShares: fc.array(share, { minLength: 1, maxLength: 3 }),
    cpuShare: share,
    // On a GPU with memory to spare, only the budget holds back what is fetched ahead.
    spareBytes: fc.constantFrom(0, 2 ** 20),
    strategy: fc.constantFrom('balanced', 'sequential'),
  });
  const outcomes = new Set<string>();

  const property = fc.asyncProperty(
    cases,
    async ({ parts, gpuShares, cpuShare, spareBytes, strategy }) => {
      manualSeed(1);
      observe = () => undefined;
      using model = build({ kind: 'chain', parts }, new Map());
      const x = randn([1, WIDTH]);
      const expected = run(model, x);

      const total = sum(model.parameters().map(({ nbytes }) => rounded(nbytes)));
      const [cpu, ...budgets] = [cpuShare / 2, ...gpuShares].map((percent) =>
        Math.ceil((total * percent) / 100),
      );
      using _gpus = simulateCuda({
        memory: budgets.map((budget) => budget + ACTIVATIONS + spareBytes),
      });
      const maxMemory = { ...Object.fromEntries(budgets.entries()), cpu };

      let deviceMap;
      try {
        deviceMap = inferDeviceMap(model, { maxMemory, strategy });
      } catch (error) {
        expect(String(error)).toMatch(/cannot be split/);
        expect(Math.max(...budgets)).toBeLessThan(largestNeed(model));
        outcomes.add('refused');
        return;
      }

      await dispatchModel(model, deviceMap, { offloadDir: folder() });
      const resident = budgets.map((_, gpu) => cuda.memoryAllocated(gpu));
      const rows = describePlacement(model);
      expect(
        sum(rows.filter((row) => row.storedOn === 'cpu').map((row) => row.bytes)),
      ).toBeLessThanOrEqual(cpu);
      for (const row of rows) outcomes.add(row.storedOn);

      observe = () => {
        const now = describePlacement(model);
        budgets.forEach((budget, gpu) => {
          const there = now.filter(({ storedOn }) => storedOn === `cuda:${gpu}`);
          expect(sum(there.map(({ bytes }) => rounded(bytes)))).toBeLessThanOrEqual(budget);
        });
      };
      expectClose(run(model, x), expected, { atol: 1e-4 });
      observe = () => undefined;
      expectClose(run(model, x), expected, { atol: 1e-4 });
      expect(budgets.map((_, gpu) => cuda.memoryAllocated(gpu))).toEqual(resident);
      budgets.forEach((budget, gpu) => {
        expect(cuda.maxMemoryAllocated(gpu)).toBeLessThanOrEqual(budget + ACTIVATIONS);
      });
    },
  );

  await fc.assert(property, { seed: 4, numRuns: 60 });
  expect([...outcomes].sort()).toEqual(['cpu', 'cuda:0', 'cuda:1', 'cuda:2', 'disk', 'refused']);
});
