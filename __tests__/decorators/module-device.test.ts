import {
  buffer,
  cuda,
  device,
  DeviceCompatibilityError,
  deviceOf,
  getDeviceMetadata,
  Module,
  module_device,
  moveInputs,
  onDeviceTransfer,
  ones,
  Sequential,
  tidy,
  untracked,
  type Device,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { describeEachGpu } from '../support/devices';
import { Leaf, thrownBy, Tracked, tracked } from '../support/modules';

const [CPU, META] = [device('cpu'), device('meta')];

describe('@module_device', () => {
  test('takes a private constructor, options made elsewhere, and a hook that reads the list', () => {
    const spans: number[] = [];
    const options = { devicePropertyName: 'home', devicesPropertyName: 'homes' };

    @module_device(options)
    @module_device({ onDeviceTransfer: (model) => spans.push(model.devices.length) })
    class Net extends Module {
      declare readonly device: Device;
      declare readonly home: Device;

      private constructor() {
        super();
      }
      static build() {
        return new Net();
      }
    }
    expect([Net.build().to('meta').home, spans]).toEqual([META, [1]]);
  });

  test('moves what a compatibility rule has added to the tree', () => {
    const addLeaf = (model: Module) => Boolean(Object.assign(model, { leaf: new Leaf() }));
    @module_device({ compatibilityCheck: addLeaf })
    class Net extends Tracked {}
    expect(new Net().to('meta').devices).toEqual([META]);
  });

  test('gives a device in a constructor, and with no parameters', () => {
    @module_device()
    class Net extends Module {
      declare readonly device: Device;
      inInitializer = deviceOf(this);
      inConstructor: Device;

      constructor() {
        super();
        this.inConstructor = this.device;
      }
    }
    const model = new Net();
    expect([model.inInitializer, model.inConstructor, model.to('meta').device]).toEqual([
      CPU,
      CPU,
      META,
    ]);
  });

  test('makes both properties read-only, and the list frozen', () => {
    const model = new Tracked();
    expect(() => Object.assign(model, { device: META })).toThrow(/read-only.*to\(\)/);
    expect(Object.isFrozen(model.devices)).toBe(true);
  });

  test('works with `device!: Device`, and on generic and abstract classes', () => {
    @module_device
    abstract class Base<T> extends Module {
      readonly device!: Device;
      abstract forward(input: T): T;
    }
    class Net extends Base<number> {
      forward(input: number) {
        return input;
      }
    }
    expect(new Net().to('meta').device).toBe(META);
  });

  test('adds the names of a subclass to those of its base', () => {
    @module_device({ devicePropertyName: 'home', devicesPropertyName: 'homes' })
    class Net extends Tracked {
      declare readonly home: Device;
      declare readonly homes: readonly Device[];
    }
    const model = new Net().to('meta');
    expect([model.home, model.homes, model.device]).toEqual([META, [META], META]);
    expect('home' in new Tracked()).toBe(false);
    expect(model.buffers()).toHaveLength(1);
  });

  test('returns the same class when called as a function, and records its settings', () => {
    class Net extends Module {
      declare readonly device: Device;
    }
    class Child extends Net {}
    expect(getDeviceMetadata(Child)).toBeUndefined();
    expect(module_device({ compatibilityCheck: true })(Net)).toBe(Net);
    expect(getDeviceMetadata(Child)).toEqual({
      devicePropertyName: 'device',
      devicesPropertyName: 'devices',
      compatibilityCheck: true,
      persistentDummy: true,
    });
  });

  test('has a _dummy buffer with no elements, which is never cast and may be left unsaved', () => {
    @module_device({ persistentDummy: false })
    class Unsaved extends Tracked {}

    const [[name, dummy]] = new Tracked().to('float16').stateDict();
    expect([name, dummy.numel, dummy.dtype]).toEqual(['_dummy', 0, 'float32']);
    expect([new Unsaved().stateDict().size, new Unsaved().buffers().length]).toEqual([0, 1]);
    expect(new Unsaved().loadStateDict(new Tracked().stateDict()).unexpectedKeys).toEqual([]);
  });

  test('does not compile without the declaration', () => {
    // @ts-expect-error The property is not declared.
    @module_device
    class Undeclared extends Module {}

    // @ts-expect-error The property is misspelt.
    @module_device({ devicePropertyName: 'home' })
    class Misspelt extends Module {
      declare readonly hmoe: Device;
    }
    expect(['device' in new Undeclared(), 'home' in new Misspelt()]).toEqual([true, true]);
  });

  test.each([
    [{ device_property_name: 'x' }, /Write 'devicePropertyName'/],
    [{ devicePropertyName: 'forward' }, /would hide.*forward.*'myForward'/],
    [{ devicesPropertyName: 'parameters' }, /would hide/],
    [{ devicePropertyName: 'devices' }, /different names/],
    [{ devicePropertyName: 3 }, /must be a name/],
    [{ onDeviceTransfer: 'log' }, /must be a function/],
    [{ compatibilityCheck: 'yes' }, /true, false or a function/],
  ])('refuses %j at decoration', (options, message) => {
    const decorate = () => module_device(options as object)(class extends Module {} as never);
    expect(decorate).toThrow(TypeError);
    expect(decorate).toThrow(message);
  });

  test('refuses a class that is no Module', () => {
    expect(() => module_device(Date as never)).toThrow(/Date is not one.*extends Module/);
  });

  test('refuses at construction a field or a later method that would hide a property', () => {
    @module_device({ devicesPropertyName: 'layer' })
    class WithField extends Tracked {
      layer = new Leaf();
    }
    class WithMethod extends Tracked {}
    Object.defineProperty(WithMethod.prototype, 'device', { value: () => 'cpu' });

    expect(() => new WithField()).toThrow(/WithField\.layer.*devicesPropertyName/);
    expect(() => new WithMethod()).toThrow(/WithMethod\.device/);
  });
});

describe('decorators on members', () => {
  test('@buffer makes a buffer, and subclasses inherit it without changing the base', () => {
    class Base extends Module {
      @buffer() saved = ones([1]);
      @buffer({ persistent: false, keepDtype: true }) angles = ones([1]);
      cache = ones([1]);
    }
    class Child extends Base {
      @buffer override cache = ones([1]);
    }
    const model = new Child().to('float16');
    expect([...model.stateDict().keys()]).toEqual(['saved', 'cache']);
    expect([model.saved.dtype, model.angles.dtype]).toEqual(['float16', 'float32']);
    expect(new Base().buffers()).toHaveLength(2);
  });

  test('@untracked keeps a parent, a teacher and a list out of everything', () => {
    class Student extends Tracked {
      @untracked parent: Module = this;
      @untracked teachers = [new Leaf()];
      @untracked cache = ones([1]);
    }
    const model = new Student().to('meta');
    expect([model.modules().length, model.teachers[0].weight.device, model.cache.device]).toEqual([
      1,
      CPU,
      CPU,
    ]);
  });

  test('@untracked still keeps the tensor in its field from tidy', () => {
    class Cached extends Tracked {
      @untracked cache = ones([1]);
    }
    const model = tidy(() => new Cached());
    expect(model.cache.item()).toBe(1);
  });

  test('are refused on the wrong kind of member or class', () => {
    const onStatic = () => {
      class Net extends Module {
        // @ts-expect-error It needs an instance field.
        @buffer() static table = ones([1]);
      }
      return Net;
    };
    const onPlainClass = () => {
      class Plain {
        // @ts-expect-error It needs a Module.
        @onDeviceTransfer moved() {}
      }
      return new Plain();
    };
    expect(onStatic).toThrow(/instance field/);
    expect(onPlainClass).toThrow(/subclass of Module/);
  });
});

describeEachGpu('@moveInputs', (gpu) => {
  test("moves nested tensor arguments to the module's device", () => {
    class Net extends Tracked {
      @moveInputs
      forward(x: Tensor, extra: { masks: Tensor[] }, scale: number) {
        return { x, extra, scale };
      }
    }
    const [x, mask] = [ones([1], { device: gpu }), ones([1])];
    const given = { masks: [mask] };
    const received = new Net().to(gpu).forward(x, given, 2);
    expect([received.x === x, received.extra.masks[0].device, received.scale]).toEqual([
      true,
      gpu,
      2,
    ]);
    expect(given.masks[0]).toBe(mask);
  });
});

describe('the compatibility check', () => {
  @module_device({ compatibilityCheck: true })
  class Checked extends Tracked {
    leaf = new Leaf(2 ** 18);
  }

  test.each([
    [{ devices: 0 }, 'cuda:0', /found no GPU/],
    [{ devices: 2 }, 'cuda:2', /There are 2 CUDA devices/],
    [{ memory: '512KiB' }, 'cuda:0', /need 1 MiB.*512 KiB/],
  ])(
    'with %j refuses %s before any copy, also inside a plain Sequential',
    async (machine, target, reason) => {
      using simulation = simulateCuda(machine);
      const model = new Checked();
      for (const root of [model, new Sequential(model)]) {
        const error = thrownBy(() => root.to(target));
        expect(error).toBeInstanceOf(DeviceCompatibilityError);
        expect(error).toMatchObject({ device: device(target), moduleClass: 'Checked' });
        expect(String(error)).toMatch(reason);
        await expect(root.toAsync(target)).rejects.toThrow(DeviceCompatibilityError);
      }
      expect([model.device, model.calls, simulation.stats().uploads]).toEqual([CPU, [], 0]);
    },
  );

  test("counts the allocator's rounding", () => {
    using _simulation = simulateCuda({ memory: 2 ** 20 + 512 });
    const model = Object.assign(new Checked(), { a: new Leaf(1), b: new Leaf(1) });
    expect(() => model.cuda()).toThrow(DeviceCompatibilityError);
  });

  test('counts the cache and unreachable tensors as room', () => {
    using _simulation = simulateCuda({ memory: '1MiB' });
    (() => new Checked().cuda().device)();
    expect(new Checked().cuda().cpu().cuda().device).toBe(device(0));
  });

  test.each([
    ['needs tensor cores', /needs tensor cores/],
    [false, /compatibilityCheck refused/],
    [undefined, /returned undefined/],
  ])('a rule that returns %p stops cuda(), to(0) and the move of a child', (verdict, message) => {
    using _simulation = simulateCuda();
    const rule = jest.fn((_model: Module, _device: Device) => verdict as boolean);
    @module_device({ compatibilityCheck: rule })
    class Picky extends Checked {}

    const model = new Picky();
    for (const move of [() => model.cuda(), () => model.to(0), () => model.leaf.cuda()]) {
      expect(move).toThrow(message);
    }
    model.to('float16').cpu();
    expect(rule.mock.calls).toEqual(Array(3).fill([model, device(0)]));
    expect(cuda.memoryAllocated()).toBe(0);
  });

  test('is off by default', () => {
    using _simulation = simulateCuda({ devices: 0 });
    expect(thrownBy(() => tracked({}).cuda())).toMatchObject({ code: 'ERR_DEVICE_UNAVAILABLE' });
  });
});
