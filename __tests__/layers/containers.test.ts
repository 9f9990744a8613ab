import { Linear, ModuleDict, ModuleList, ones, ReLU, Sequential, tensor } from 'module-device';
import { describeEachDevice } from '../support/devices';
import { Leaf } from '../support/modules';

describeEachDevice('Sequential', (device) => {
  test('runs its modules in order', () => {
    const linear = new Linear(2, 2, { bias: false, device });
    linear.weight.copyFrom(
      tensor([
        [1, 2],
        [-3, -4],
      ]),
    );
    const model = new Sequential(linear, new ReLU());
    expect(model.forward(ones([1, 2], { device })).toArray()).toEqual([[3, 0]]);
    expect([...model.stateDict().keys()]).toEqual(['0.weight']);
  });

  test('names a module that has no forward', () => {
    expect(() => new Sequential(new Leaf()).forward(ones([1], { device }))).toThrow(/Leaf has no/);
  });
});

describe('ModuleList', () => {
  test('is a list of children', () => {
    const [a, b, c] = [new Leaf(), new Leaf(), new Leaf()];
    const list = new ModuleList(new Set([a]));
    expect(list.push(b, a)).toBe(3);
    list[2] = c;
    expect([list.length, list.at(-1) === c, list.at(1) === b]).toEqual([3, true, true]);
    expect([...list].map((leaf) => leaf.weight)).toEqual(list.parameters());
    expect(() => list.at(3)).toThrow(RangeError);
  });

  test('adds nothing when one of the values is no module', () => {
    const list = new ModuleList();
    expect(() => list.push(new Leaf(), 3 as never)).toThrow(/cannot hold 3/);
    expect(list.length).toBe(0);
    expect(() => new Sequential([new Leaf()] as never)).toThrow(/Spread the array/);
  });
});

describe('ModuleDict', () => {
  test('holds children by name', () => {
    const head = new Leaf();
    const dict = new ModuleDict({ body: new Leaf() }).set('head', head);
    expect([...dict.stateDict().keys()]).toEqual(['body.weight', 'head.weight']);
    expect(dict.get('head')).toBe(head);
    expect([dict.delete('body'), dict.delete('body'), dict.has('body')]).toEqual([
      true,
      false,
      false,
    ]);
    expect([dict.size, dict.keys(), dict.values(), [...dict]]).toEqual([
      1,
      ['head'],
      [head],
      [['head', head]],
    ]);
    expect(() => dict.get('tail')).toThrow(/no module under 'tail'.*head/);
  });

  test.each(['to', 'keys', 'a.b', '', '__proto__'])('refuses the key %p', (key) => {
    expect(() => new ModuleDict().set(key, new Leaf())).toThrow(TypeError);
  });
});
