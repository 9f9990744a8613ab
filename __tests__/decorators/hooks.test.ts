import {
  beforeDeviceTransfer,
  device,
  memoryStats,
  module_device,
  ModuleBusyError,
  onDeviceTransfer,
  ones,
  Sequential,
  tidy,
  type Device,
  type Tensor,
} from 'module-device';
import { describeEachCudaGpu, describeEachGpu } from '../support/devices';
import { Leaf, thrownBy, Tracked, tracked } from '../support/modules';

const CPU = device('cpu');

describeEachGpu('transfer hooks', (gpu) => {
  test('run once when a plain Sequential moves a decorated module that it holds twice', () => {
    const inner = tracked({ leaf: new Leaf(8) });
    new Sequential(inner, inner).to(gpu);
    const transfer = {
      from: [CPU],
      to: [gpu],
      bytes: 32,
      milliseconds: expect.any(Number) as number,
    };
    expect([inner.device, inner.calls]).toEqual([gpu, [{ device: gpu, transfer }]]);
  });

  test('do not run for a cast, a no-op or an assignment', () => {
    const model = tracked({ leaf: new Leaf() }).to('float16').to('cpu');
    model.leaf = new Leaf().to(gpu);
    expect([model.device, model.to(gpu).calls]).toEqual([gpu, []]);
  });

  test('run for the move of a descendant, and of another model that shares a weight', () => {
    const leaf = new Leaf();
    const ancestor = tracked({ own: new Leaf(), middle: new Sequential(leaf) });
    const tied = tracked({ weight: leaf.weight });
    const bystander = tracked({ own: ancestor.own });
    leaf.to(gpu);
    expect([ancestor.heard, tied.heard, bystander.heard]).toEqual([['cpu'], [String(gpu)], []]);
    expect(ancestor.calls[0].transfer).toMatchObject({ from: [CPU], to: [CPU, gpu], bytes: 16 });
  });

  test('run children first, then base before subclass, option before methods, instance hooks last', () => {
    const order: string[] = [];
    const baseOption = () => order.push('base option');

    @module_device({ onDeviceTransfer: baseOption })
    class Base extends Tracked {
      @onDeviceTransfer first() {
        order.push('overridden');
      }
    }
    @module_device({ onDeviceTransfer: () => order.push('sub option') })
    @module_device({ onDeviceTransfer: baseOption })
    class Sub extends Base {
      child = new Leaf();

      @onDeviceTransfer second() {
        order.push('sub method');
      }
      @onDeviceTransfer override first() {
        order.push('base method');
      }
    }

    const model = new Sub();
    model.registerTransferHook(() => order.push('instance'));
    model.child.registerTransferHook(() => order.push('child'));
    model.to(gpu);
    expect(order).toEqual([
      'child',
      'base option',
      'base method',
      'sub option',
      'sub method',
      'instance',
    ]);
  });

  test('call a method as it is now, even if something has wrapped it', () => {
    const model = new Tracked();
    const wrapper = jest.spyOn(model, 'record');
    model.to(gpu);
    expect([wrapper.mock.calls.length, model.heard]).toEqual([1, [String(gpu)]]);
  });

  test('can be registered on any module, and removed', () => {
    const model = new Leaf();
    const hook = jest.fn();
    {
      using _registration = model.registerTransferHook(hook);
      model.to(gpu);
    }
    model.cpu();
    expect(hook.mock.calls).toEqual([[model, gpu, expect.objectContaining({ bytes: 16 })]]);
  });

  test('that throw leave the move standing, and do not stop the others', () => {
    const model = tracked({ leaf: new Leaf() });
    const errors = [new Error('first'), new Error('second')];
    const failWith = (error: Error) =>
      model.leaf.registerTransferHook(() => {
        throw error;
      });

    failWith(errors[0]);
    expect(thrownBy(() => model.to(gpu))).toBe(errors[0]);
    failWith(errors[1]);
    expect(thrownBy(() => model.cpu())).toMatchObject({ name: 'AggregateError', errors });
    expect(model.heard).toEqual([String(gpu), 'cpu']);
  });

  test('may move other modules, but not their own tree', () => {
    const [model, other] = [tracked({ a: new Leaf(), b: new Leaf() }), new Leaf()];
    model.registerTransferHook(() => {
      other.to(gpu);
      model.b.to(gpu);
    });
    expect(() => model.a.to(gpu)).toThrow(ModuleBusyError);
    expect([other.weight.device, model.b.weight.device]).toEqual([gpu, CPU]);
  });

  test('get the present device when an earlier hook has moved another part of the tree', () => {
    const model = tracked({ follower: new Leaf(), leader: new Leaf() });
    model.leader.registerTransferHook((_leader, where) => model.follower.to(where));
    model.leader.to(gpu);
    expect(model.heard).toEqual([String(gpu), String(gpu)]);
  });

  test('do not run for a disposed module whose shared layer moves on', () => {
    const shared = new Leaf();
    const [gone, alive] = [tracked({ shared }), tracked({ shared })];
    gone.dispose();
    alive.to(gpu);
    expect([gone.heard, alive.heard]).toEqual([[], [String(gpu)]]);
  });

  test('do not run for a _dummy that does not count', () => {
    const model = tracked({ child: new Tracked() });
    model.child.to(gpu);
    expect(model.to(gpu).heard).toEqual([String(gpu)]);
  });

  test('run outside every tidy', () => {
    const made: Tensor[] = [];
    const model = new Leaf();
    model.registerTransferHook((_model, where) => made.push(ones([1], { device: where })));
    tidy(() => void model.to(gpu));
    expect(made[0].item()).toBe(1);
  });
});

describeEachCudaGpu('transfer hooks', (gpu) => {
  test('get the device, never the raw argument, from cuda(), cpu() and to(0)', () => {
    const model = new Tracked().cuda().cpu().to(0).to(' CPU ');
    expect(model.calls.map((call) => call.device)).toEqual([gpu, CPU, gpu, CPU]);
  });
});

describeEachGpu('@beforeDeviceTransfer', (gpu) => {
  class Guarded extends Tracked {
    leaf = new Leaf();
    cache: Tensor | undefined = ones([1024]);
    isLocked = false;
    seen = '';

    @beforeDeviceTransfer
    prepare(target: Device) {
      if (this.isLocked) throw new Error('locked');
      this.seen += `${this.device} to ${target};`;
      this.cache = undefined;
    }
  }

  test('runs once before anything is copied, and may drop a cache', async () => {
    const before = memoryStats(gpu).allocated;
    const model = await new Guarded().toAsync(gpu);
    expect([model.seen, model.cache]).toEqual([`cpu to ${gpu};`, undefined]);
    expect(memoryStats(gpu).allocated - before).toBe(512);
  });

  test('cancels the move by throwing', () => {
    const model = Object.assign(new Guarded(), { isLocked: true });
    expect(() => new Sequential(model).to(gpu)).toThrow('locked');
    expect([model.device, model.calls]).toEqual([CPU, []]);
  });
});
