import { AssertionError } from 'node:assert';
import { Linear, ones, ReLU, Sequential, type Tensor } from 'module-device';
import { expectDevice, expectNoLeaks } from 'module-device/testing';
import { useSimulation } from '../support/devices';

useSimulation({ devices: 2 });

describe('expectDevice', () => {
  test('accepts a tensor or a module on the device, in any spelling of it', () => {
    expect(() => {
      expectDevice(ones([1]).cuda(1), 1);
      expectDevice(new Linear(2, 2).cuda(), 'cuda');
      expectDevice(new ReLU(), 'cpu');
    }).not.toThrow();
  });

  test('says where a tensor is instead', () => {
    const check = () => expectDevice(ones([1]), 'cuda');
    expect(check).toThrow(AssertionError);
    expect(check).toThrow('Expected the tensor to be on cuda:0, but it is on cpu.');
  });

  test('names the tensors of a module that is only partly there', () => {
    const model = new Sequential(new Linear(2, 2).cuda(), new Linear(2, 2));
    expect(() => expectDevice(model, 'cuda')).toThrow(
      'Expected Sequential to be on cuda:0, but it is on cuda:0 and cpu, ' +
        'with 1.weight on cpu, 1.bias on cpu.',
    );
  });

  test('refuses what has no device, and what is no device', () => {
    expect(() => expectDevice([1] as never, 'cpu')).toThrow('pass a Module or a Tensor');
    expect(() => expectDevice(ones([1]), 'gpu')).toThrow("'gpu' is not a device");
  });
});

describe('expectNoLeaks', () => {
  test('accepts what is disposed, what is unreachable, and what was there before', async () => {
    const model = new Linear(4, 4).cuda();
    const check = expectNoLeaks(async () => {
      using input = await ones([1, 4]).toAsync('cuda');
      return model.forward(input);
    });
    await expect(check).resolves.toBeUndefined();
    expectDevice(model, 'cuda');
  });

  test.each(['cpu', 'cuda:1'])('gives the size of what is still held on %s', async (device) => {
    const held: Tensor[] = [];
    const check = expectNoLeaks(async () => {
      await Promise.resolve();
      held.push(ones([1024], { device }));
    });
    await expect(check).rejects.toThrow(`Tensor memory leaked: 4 KiB on ${device}.`);
    expect(held).toHaveLength(1);
  });

  test('does not let earlier garbage hide a leak', async () => {
    const held: Tensor[] = [];
    ones([4096], { device: 'cuda' });
    const check = expectNoLeaks(() => held.push(ones([1024], { device: 'cuda' })));
    await expect(check).rejects.toThrow(AssertionError);
  });

  test("passes on the function's own error, and refuses what is no function", async () => {
    await expect(expectNoLeaks(() => Promise.reject(new Error('mine')))).rejects.toThrow('mine');
    await expect(expectNoLeaks(ones([1]) as never)).rejects.toThrow('must be a function');
  });
});
