import {
  describePlacement,
  Linear,
  loadModel,
  noGrad,
  ones,
  saveModel,
  Sequential,
  withEmptyWeights,
  type Module,
  type Tensor,
} from 'module-device';
import { expectDevice } from 'module-device/testing';
import { expectClose } from '../support/close';
import { describeEachGpu } from '../support/devices';
import { refusalOf, useFolder } from '../support/files';
import { openDescriptors } from '../support/system';
import { stateOf, Tiny } from './models';

const at = useFolder();
const LAYER_BYTES = 4 * 32 * 32;

function build() {
  return new Sequential(...Array.from({ length: 6 }, () => new Linear(32, 32, { bias: false })));
}

function outputOf(model: { forward(x: Tensor): Tensor }, x = ones([1, 32])) {
  return noGrad(() => model.forward(x));
}

function expectSameOutput(model: ReturnType<typeof build>, saved: ReturnType<typeof build>) {
  expectClose(outputOf(model), outputOf(saved));
}

function placesOf(model: Module) {
  return [...new Set(describePlacement(model).map(({ storedOn }) => storedOn))];
}

describeEachGpu('loadModel with a device map', (gpu) => {
  const deviceMap = { 0: gpu, 1: gpu, 2: 'cpu', 3: 'cpu', 4: 'disk', 5: 'disk' };
  let saved: ReturnType<typeof build>;
  let model: ReturnType<typeof build>;
  beforeEach(async () => {
    saved = build();
    model = withEmptyWeights(build);
    await saveModel(saved, at('saved'), { maxShardSize: 2 * LAYER_BYTES });
  });

  test('streams from the checkpoint itself, with no offloadDir and no descriptor', async () => {
    const descriptors = openDescriptors().length;
    await loadModel(model, at('saved'), { deviceMap });
    expect(placesOf(model)).toEqual([String(gpu), 'cpu', 'disk']);
    expectSameOutput(model, saved);
    expect(openDescriptors().length).toBeLessThanOrEqual(descriptors);
  });

  test("plans with 'auto' for the dtype that it loads", async () => {
    const maxMemory = { [String(gpu)]: 3 * LAYER_BYTES };
    await loadModel(model, at('saved'), { deviceMap: 'auto', maxMemory, dtype: 'float16' });
    expect(placesOf(model)).toEqual([String(gpu)]);
    expect(stateOf(model)).toEqual(stateOf(saved.to('float16')));
  });

  test('takes ties and computed buffers along', async () => {
    const tiny = new Tiny(3);
    await saveModel(tiny, at('tiny'));
    const loaded = withEmptyWeights(() => new Tiny());
    await loadModel(loaded, at('tiny'), { deviceMap: { '': gpu } });
    expectDevice(loaded, gpu);
    expect(stateOf(loaded)).toEqual(stateOf(tiny));
  });

  test('a checkpoint that is replaced afterwards is an error, not wrong weights', async () => {
    await loadModel(model, at('saved'), { deviceMap });
    await saveModel(build(), at('saved'), { maxShardSize: 2 * LAYER_BYTES });
    expect(() => outputOf(model)).toThrow(/the file has changed/);
  });

  test.each([false, true])('a second load, inPlace %s, keeps the placement', async (inPlace) => {
    await loadModel(model, at('saved'), { deviceMap });
    outputOf(model);
    const other = build();
    await saveModel(other, at('other'));
    await loadModel(model, at('other'), { inPlace });
    expect(placesOf(model)).toEqual([String(gpu), 'cpu', 'disk']);
    expectSameOutput(model, other);
  });

  test('a second load with a device gathers the model', async () => {
    await loadModel(model, at('saved'), { deviceMap });
    await loadModel(model, at('saved'), { device: 'cpu' });
    expect(placesOf(model)).toEqual(['cpu']);
    expectSameOutput(model, saved);
  });

  test('the dispatched model can be saved, in the dtype that it was loaded in', async () => {
    await loadModel(model, at('saved'), { deviceMap, dtype: 'bfloat16' });
    await saveModel(model, at('again'));
    const again = build();
    await loadModel(again, at('again'));
    expect(stateOf(again)).toEqual(stateOf(saved.to('bfloat16')));
  });

  test.each([
    ['the folder', [] as string[]],
    ['the shard', ['model-00003-of-00003.safetensors']],
  ])('but not over %s that it streams from', async (_what, names) => {
    await loadModel(model, at('saved'), { deviceMap });
    const error = await refusalOf(saveModel(model, at('saved', ...names)));
    expect(error.message).toMatch('are offloaded to this file');
    expectSameOutput(model, saved);
  });
});
