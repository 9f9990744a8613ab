/** What `quantizeModel` changes, what it leaves alone, and what a quantised model then does. */
import { AdamW, cloneModule, crossEntropy, cuda, device, dispatchModel } from 'module-device';
import { Linear, manualSeed, memoryStats, Module, ModuleBusyError } from 'module-device';
import { OutOfMemoryError, Parameter, QuantizedEmbedding, QuantizedLinear } from 'module-device';
import { quantizeModel, randn, Sequential, tidy, withEmptyWeights, zeros } from 'module-device';
import type { DeviceMap, Tensor } from 'module-device';
import { expectDevice } from 'module-device/testing';
import { expectClose } from '../support/close';
import { describeEachDevice, describeEachGpu, useSimulation } from '../support/devices';
import { useFolder } from '../support/files';
import { bytesOfState, floatModel, FORMATS, idsOn, logitsOf, packedModel } from './models';
import { emptyModel, Tiny, unpack } from './models';

const q8 = { format: 'q8_0' } as const;

function packedPaths(model: Module): string[] {
  const isPacked = (layer: Module) =>
    layer instanceof QuantizedLinear || layer instanceof QuantizedEmbedding;
  return model.namedModules().flatMap(([path, layer]) => (isPacked(layer) ? [path] : []));
}

describeEachDevice('quantizeModel', (target) => {
  test.each(FORMATS)('packs as %s the layers whose rows allow it, and keeps ties', (format) => {
    const model = floatModel().to(target);
    const keys = [...model.stateDict().keys()];
    expect(quantizeModel(model, { format })).toBe(model);

    expect(packedPaths(model)).toEqual(['embed', 'up', 'down', 'head']);
    expect(model.up).not.toBeInstanceOf(Linear);
    expect(model.head.weight).toBe(model.embed.weight);
    expect([...model.stateDict().keys()]).toEqual(keys);
    expect(model.down).toMatchObject({ format, inFeatures: 64, outFeatures: 24 });
    expect(model.down.weight).toMatchObject({ dtype: 'uint8', requiresGrad: false });
    expect(model.down.weight.shape).toEqual([24, format === 'q8_0' ? 68 : 36]);
    expectDevice(model, target);

    const twin = floatModel();
    for (const name of ['embed', 'up', 'down'] as const) {
      twin[name].weight.copyFrom(unpack(model[name].weight, format));
    }
    expectClose(logitsOf(model), logitsOf(twin), { atol: 2e-3 });
  });

  test('frees the floats and their gradients', () => {
    const model = new Linear(256, 256, { bias: false, device: target });
    tidy(() =>
      model
        .forward(zeros([256], { device: target }))
        .sum()
        .backward(),
    );
    const before = memoryStats(target).allocated;
    quantizeModel(model, q8);
    expect(before - memoryStats(target).allocated).toBeGreaterThan(1.7 * 256 * 1024);
  });
});

describe('a tie', () => {
  test.each(['head', 'embed'])('stays in floating point if the filter leaves out %s', (name) => {
    const filter = jest.fn((path: string, _layer: Module) => path !== name);
    const model = quantizeModel(floatModel(), { ...q8, filter });
    expect(filter.mock.calls.map(([path]) => path)).toEqual(['embed', 'up', 'down', 'head']);
    expect(filter.mock.calls[1][1]).toBe(model.up);
    expect(packedPaths(model)).toEqual(['up', 'down']);
    expect(model.head.weight).toBe(model.embed.weight);
  });

  test('stays so if it leads out of the part that is quantised, or to another field', () => {
    const model = floatModel();
    quantizeModel(model.embed, q8);
    Object.assign(model, { alias: model.up.weight });
    model.registerBuffer('transposed', model.down.weight.detach().transpose(0, 1));
    expect(packedPaths(model)).toEqual([]);
    expect(packedPaths(quantizeModel(model, q8))).toEqual(['embed', 'head']);
  });

  test('through one storage, or a shared layer, is kept', () => {
    const [first, second] = [new Linear(32, 32), new Linear(32, 32)];
    second.weight = new Parameter(first.weight);
    const model = new Sequential(first, second, first);
    expect(packedPaths(quantizeModel(model, { ...q8, filter: (path) => path !== '2' }))).toEqual(
      [],
    );
    expect(packedPaths(quantizeModel(model, q8))).toEqual(['0', '1']);
    expect(second.weight.view.storage).toBe(first.weight.view.storage);
  });

  test('is not made by lying side by side in one storage', () => {
    const fused = randn([4, 32]);
    const layers = [new Linear(32, 2), new Linear(32, 2)];
    const model = new Sequential(...layers);
    for (const at of [0, 1]) {
      layers[at].weight = new Parameter(fused.slice(0, 2 * at, 2 * at + 2));
    }
    expect(packedPaths(quantizeModel(model, q8))).toEqual(['0', '1']);
    expectClose(unpack(layers[1].weight, 'q8_0'), fused.slice(0, 2, 4), { atol: 0.03 });
  });
});

test('subclasses, layers with a forward of their own and packed layers are left as they are', () => {
  class Scaled extends Linear {}
  const wrapped = new Linear(32, 32);
  wrapped.forward = wrapped.forward.bind(wrapped);
  const packed = new QuantizedLinear(32, 32, { format: 'q4_0' });
  const model = quantizeModel(new Sequential(new Scaled(32, 32), wrapped, packed), q8);
  expect([packedPaths(model), packed.format]).toEqual([['2'], 'q4_0']);
});

test('a layer that the filter changes after accepting it is looked at again', () => {
  const model = floatModel();
  const filter = (path: string) => {
    if (path === 'head') model.up.weight = new Parameter(randn([64, 33]));
    return true;
  };
  expect(packedPaths(quantizeModel(model, { ...q8, filter }))).toEqual(['embed', 'down', 'head']);
});

test('an optimizer drops its state for the packed weights, and can still be resumed', () => {
  const model = floatModel();
  const optimizer = new AdamW(model.parameters());
  crossEntropy(model.forward(idsOn()), idsOn()).backward();
  optimizer.step();
  quantizeModel(model, q8);

  const resumed = new AdamW(model.parameters());
  resumed.loadStateDict(optimizer.stateDict());
  const state = resumed.stateDict();
  const parameters = model.parameters();
  const haveState = parameters.map((_, index) => state.has(`state.${index}.exp_avg`));
  expect(haveState).toEqual(parameters.map(({ dtype }) => dtype === 'float32'));
});

test('an assigned table takes the dtype of the floats that come with it', () => {
  const source = packedModel().to('bfloat16');
  const model = emptyModel();
  model.loadStateDict(source.stateDict(), { assign: true });
  expectClose(logitsOf(model), logitsOf(source));

  model.loadStateDict(new Map([['up.bias', zeros([64])]]), { assign: true, strict: false });
  expect(model.embed.forward(idsOn()).dtype).toBe('bfloat16');
});

test('an empty model takes no memory', () => {
  const model = withEmptyWeights(() => new Linear(2 ** 20, 2 ** 20));
  const before = memoryStats('cpu').allocated;
  quantizeModel(model, { format: 'q4_0' });
  expect(memoryStats('cpu').allocated).toBeLessThanOrEqual(before);
  expect([model.weight.device, model.weight.nbytes]).toEqual([device('meta'), 2 ** 35 * 18]);
});

test('inside tidy, the model keeps all that it needs', () => {
  const model = floatModel();
  tidy(() => void quantizeModel(model, q8));
  expectClose(logitsOf(model), logitsOf(packedModel()));
});

describe('a refusal changes nothing:', () => {
  const simulation = useSimulation({ cacheMemory: false });

  function expectRefusal(
    model: Tiny,
    action: () => unknown,
    error: string | (new (...args: never[]) => Error),
  ) {
    const before = bytesOfState(model);
    expect(action).toThrow(error);
    expect([packedPaths(model), bytesOfState(model)]).toEqual([[], before]);
    expect(model.up.weight.requiresGrad).toBe(true);
  }

  const failLate = (path: string) => {
    if (path === 'head') throw new Error('filter failed');
    return true;
  };

  test.each([
    [undefined, "Use 'q8_0' or 'q4_0'"],
    [{ format: 'Q4_K' }, "cannot be 'Q4_K'"],
    [{ ...q8, bits: 8 }, "unknown option 'bits'"],
    [{ ...q8, filter: /up/ }, 'filter must be a function'],
    [{ ...q8, filter: () => Promise.resolve(true) }, 'returned a promise'],
    [{ ...q8, filter: failLate }, 'filter failed'],
  ])('the options %p', (options, message) => {
    const model = floatModel();
    expectRefusal(model, () => quantizeModel(model, options as never), message);
  });

  test('a frozen layer, a pending move, a dispatch', async () => {
    const frozen = floatModel();
    Object.freeze(frozen.head);
    expectRefusal(frozen, () => quantizeModel(frozen, q8), 'frozen or sealed');

    const model = floatModel();
    const moving = model.toAsync('cuda');
    expectRefusal(model, () => quantizeModel(model, q8), ModuleBusyError);
    await dispatchModel(await moving, { '': 'cuda:0', up: 'cpu' });
    expectRefusal(model, () => quantizeModel(model.down, q8), 'is dispatched');
  });

  test.each(['format', '_dummy'])('a layer with a field named %s', (name) => {
    const model = floatModel();
    Object.assign(model.embed, { [name]: 'mine' });
    expectRefusal(model, () => quantizeModel(model, q8), `a field named '${name}'`);
  });

  test('no memory for the last weight', () => {
    const model = floatModel().cuda();
    const before = cuda.memoryAllocated();
    const quantize = () => {
      using _failure = simulation().fail('allocate', { after: 2 });
      quantizeModel(model, q8);
    };
    expectRefusal(model, quantize, OutOfMemoryError);
    expect(cuda.memoryAllocated()).toBeLessThanOrEqual(before);
  });
});

describeEachGpu('a quantised model', (gpu) => {
  const inFolder = useFolder();

  test('keeps the hooks, references and mode that its layers had', () => {
    const model = Object.assign(floatModel().eval(), { targets: [] as Module[] });
    model.targets.push(model.up);
    const calls: string[] = [];
    const hook = model.up.registerForwardHook(({ weight }) => void calls.push(weight.dtype));
    model.up.registerTransferHook((_layer, where) => void calls.push(`${where}`));
    quantizeModel(model, q8);

    logitsOf(model.to(gpu));
    hook.dispose();
    logitsOf(model);
    expect(calls).toEqual([`${gpu}`, 'uint8']);
    expect([model.device, model.up.training, model.targets[0]]).toEqual([gpu, false, model.up]);
  });

  test('moves, casts and clones, and its packed bytes stay as they are', async () => {
    const model = packedModel('q4_0');
    const [expected, bytes] = [logitsOf(model), model.up.weight.toBytes()];
    await model.toAsync(gpu);
    expectClose(logitsOf(model), expected, { atol: 2e-3 });

    const clone = cloneModule(model.to('float16'), { device: 'cpu' });
    expect(clone.head.weight).toBe(clone.embed.weight);
    expect(clone.up.weight.toBytes()).toEqual(bytes);
    expect(clone.forward(idsOn()).dtype).toBe('float16');
    expectClose(logitsOf(clone), expected, { atol: 0.1 });
  });

  /** Fits an adapter beside `up`, and gives the loss at each step. */
  async function trainLora(map: DeviceMap | undefined): Promise<number[]> {
    const model = packedModel('q4_0');
    for (const parameter of model.parameters()) parameter.requiresGrad = false;
    manualSeed(2);
    const adapter = new Sequential(new Linear(32, 2), new Linear(2, 64)).to(gpu);
    model.up.registerForwardHook((_layer, [x], result: Tensor) => result.add(adapter.forward(x)));
    if (map) await dispatchModel(model, map, { trainable: true, offloadDir: inFolder() });
    else model.to(gpu);

    const optimizer = new AdamW(adapter.parameters(), { lr: 0.05 });
    return [0, 1, 2].map(() => {
      const loss = crossEntropy(model.forward(idsOn(gpu)), idsOn(gpu));
      loss.backward();
      optimizer.step();
      optimizer.zeroGrad();
      return loss.item();
    });
  }

  test('trains LoRA, also with its weights on the CPU and on disk', async () => {
    const losses = await trainLora(undefined);
    expect(losses[2]).toBeLessThan(0.9 * losses[0]);
    expectClose(await trainLora({ '': `${gpu}`, embed: 'cpu', head: 'cpu', down: 'disk' }), losses);
  });
});
