import { writeFileSync } from 'node:fs';
import {
  arange,
  describePlacement,
  empty,
  full,
  loadModel,
  Module,
  Parameter,
  saveModel,
  tensor,
  type Tensor,
} from 'module-device';
import { expectDevice, expectNoLeaks } from 'module-device/testing';
import { describeEachDevice } from '../support/devices';
import { refusalOf, useFolder, vectorFile } from '../support/files';
import { stateOf, Weight } from './models';

const at = useFolder();
const file = () => at('model.safetensors');

/** Two parameters and a buffer that is not saved, all on the storage of `flat`. */
class Fused extends Module {
  declare whole: Tensor;
  left: Parameter;
  right: Parameter;

  constructor(flat: Tensor) {
    super();
    this.left = new Parameter(flat.slice(0, 0, 2));
    this.right = new Parameter(flat.slice(0, 2, 6).reshape([2, 2]).transpose(0, 1));
    this.registerBuffer('whole', flat, { persistent: false });
  }
}

describeEachDevice('views of one storage', (device) => {
  test.each([
    ['real', () => full([6], 9)],
    ['empty', () => empty([6], { device: 'meta' })],
  ])('are still views, laid out as before, after a load into a %s model', async (_kind, flat) => {
    await saveModel(new Fused(arange(0, 6)), file());
    const model = new Fused(flat());
    await loadModel(model, file(), { device, dtype: 'float16' });
    expectDevice(model, device);
    expect(model.whole.toArray()).toEqual([0, 1, 2, 3, 4, 5]);
    model.left.copyFrom(tensor([7, 8]));
    expect(model.whole.toArray()).toEqual([7, 8, 2, 3, 4, 5]);
  });

  test('are still views after a load with a device map', async () => {
    await saveModel(new Fused(arange(0, 6)), file());
    const model = new Fused(full([6], 9));
    await loadModel(model, file(), { deviceMap: { '': device } });
    expectDevice(model, device);
    expect(model.whole.toArray()).toEqual([0, 1, 2, 3, 4, 5]);
  });

  test.each([
    ['real', () => full([6], 9)],
    ['empty', () => empty([6], { device: 'meta' })],
  ])("of a %s model are still views under 'auto'", async (_kind, flat) => {
    await saveModel(new Fused(arange(0, 6)), file());
    const model = new Fused(flat());
    await loadModel(model, file(), { deviceMap: 'auto' });
    model.left.copyFrom(tensor([7, 8]));
    expect(model.whole.toArray()).toEqual([7, 8, 2, 3, 4, 5]);
  });

  test('all get the new values when they are bound for disk, also one that is not saved', async () => {
    await saveModel(new Fused(arange(0, 6)), file());
    const model = new Fused(full([6], 9, { device }));
    await loadModel(model, file(), { deviceMap: { '': 'disk' } });
    expect(describePlacement(model).map((row) => row.storedOn)).toEqual(['disk', 'disk', 'cpu']);
    expect(stateOf(model)).toEqual(stateOf(new Fused(arange(0, 6))));
  });

  test.each([undefined, { '': device }])(
    'keep the values that the file lacks, also if written during the load, map %j',
    async (deviceMap) => {
      writeFileSync(file(), vectorFile({ left: [7, 8] }));
      const model = new Fused(arange(0, 6, { device }));
      await loadModel(model, file(), { strict: false });
      expect(model.whole.toArray()).toEqual([7, 8, 2, 3, 4, 5]);

      const onProgress = () => model.whole.copyFrom(tensor(1));
      await loadModel(model, file(), { strict: false, deviceMap, onProgress });
      expect(model.whole.toArray()).toEqual([7, 8, 1, 1, 1, 1]);
    },
  );

  test('are as they were after a failed load, which keeps no memory', async () => {
    await saveModel(new Fused(arange(0, 6)), file());
    const model = new Fused(full([6], 9, { device }));
    const before = stateOf(model);
    const onProgress = () => {
      throw new Error('stop');
    };
    await expectNoLeaks(() =>
      expect(loadModel(model, file(), { onProgress })).rejects.toThrow('stop'),
    );
    expect(stateOf(model)).toEqual(before);
  });

  test.each([false, true])('an expanded one gets every value, inPlace %s', async (inPlace) => {
    writeFileSync(file(), vectorFile({ weight: [1, 2, 3] }));
    const model = new Weight(full([1], 9, { device }).expand([3]));
    await loadModel(model, file(), { inPlace });
    expect(model.weight.toArray()).toEqual([1, 2, 3]);
  });
});

test('an empty storage that the file fills only in part is refused', async () => {
  writeFileSync(file(), vectorFile({ left: [7, 8] }));
  const model = new Fused(empty([6], { device: 'meta' }));
  const error = await refusalOf(loadModel(model, file(), { strict: false }));
  expect(error.message).toMatch('would leave right on meta');
});
