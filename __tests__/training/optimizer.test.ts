import {
  AdamW,
  cuda,
  DisposedError,
  Linear,
  ones,
  Parameter,
  Sequential,
  SGD,
  tensor,
  tidy,
  zeros,
  type Optimizer,
  type Tensor,
} from 'module-device';
import { expectNoLeaks } from 'module-device/testing';
import { expectClose, flatten } from '../support/close';
import {
  describeEachDevice,
  describeEachGpu,
  useSimulation,
  trackAllocated,
} from '../support/devices';
import { newClassifier, numbersOf, train } from '../support/training';

/** Gives each parameter the gradient of its sum of squares. */
function backwardOfSquares(...parameters: Tensor[]): void {
  tidy(() => parameters.forEach((parameter) => parameter.mul(parameter).sum().backward()));
}

const KINDS = [
  ['SGD', (parameters: Tensor[]) => new SGD(parameters, { lr: 0.1, momentum: 0.9 })],
  ['AdamW', (parameters: Tensor[]) => new AdamW(parameters, { lr: 0.1 })],
] as const;

describeEachDevice('an optimizer', (device) => {
  const matrix = () => tensor([1, -2, 3, 4, 5, -6], { shape: [2, 3], device });

  describe.each(KINDS)('%s', (_name, make) => {
    function descend(parameter: Tensor, listed = [parameter]): Tensor {
      using optimizer = make(listed);
      for (let step = 0; step < 3; step++) {
        optimizer.zeroGrad();
        backwardOfSquares(parameter);
        optimizer.step();
      }
      return parameter;
    }

    test('updates a transposed parameter in place, as it would a dense one', () => {
      const storage = matrix();
      descend(new Parameter(storage.transpose(0, 1)));
      expectClose(storage, descend(new Parameter(matrix())));
    });

    test('leaves the gaps of a sliced parameter alone', () => {
      const storage = matrix();
      descend(new Parameter(storage.slice(1, 1, 3)));
      expect(flatten(storage.slice(1, 0, 1))).toEqual([1, 4]);
      expectClose(storage.slice(1, 1, 3), descend(new Parameter(matrix())).slice(1, 1, 3));
    });

    test.each([
      ['float16', 4e-3],
      ['bfloat16', 4e-2],
    ] as const)('updates a %s parameter', (dtype, atol) => {
      const half = descend(new Parameter(matrix().to(dtype)));
      expect(half.dtype).toBe(dtype);
      expectClose(half, descend(new Parameter(matrix())), { atol });
    });

    test('updates a parameter that is listed twice once', () => {
      const twice = new Parameter(matrix());
      expectClose(descend(twice, [twice, twice]), descend(new Parameter(matrix())));
    });

    test('takes parameters with one element or none', () => {
      const scalar = descend(new Parameter(tensor(1, { device })));
      expect(scalar.item()).toBeCloseTo(flatten(descend(new Parameter(matrix())))[0], 6);
      expect(descend(new Parameter(zeros([0, 3], { device }))).shape).toEqual([0, 3]);
    });

    test('skips a parameter without a gradient, and counts its steps apart', () => {
      const [early, late] = [new Parameter(matrix()), new Parameter(matrix())];
      const optimizer = make([early, late, new Parameter(tensor([1], { dtype: 'int32', device }))]);
      const step = (...parameters: Tensor[]) => {
        optimizer.zeroGrad();
        backwardOfSquares(...parameters);
        optimizer.step();
      };

      for (let count = 0; count < 2; count++) step(early);
      expect(late.toArray()).toEqual(matrix().toArray());
      for (let count = 0; count < 3; count++) step(early, late);
      expectClose(late, descend(new Parameter(matrix())));
      const counts = [0, 1, 2].map((at) => optimizer.stateDict().get(`state.${at}.step`)?.item());
      expect(counts).toEqual([5, 3, undefined]);
    });
  });

  test('keeps float32 state for a float16 parameter, where small gradients would vanish', () => {
    const parameter = new Parameter(ones([2], { dtype: 'float16', device }));
    const optimizer = new AdamW([parameter], { lr: 0.125, weightDecay: 0 });
    parameter.grad = tensor([1e-4, 0], { device });
    optimizer.step();
    expect(parameter.toArray()).toEqual([0.875, 1]);
    expect(optimizer.stateDict().get('state.0.exp_avg_sq')?.dtype).toBe('float32');
  });

  test('updates a tied weight once, with the gradient of both uses', () => {
    const layers = [0, 1].map(() => new Linear(1, 1, { bias: false, device }));
    layers[1].weight = layers[0].weight.copyFrom(tensor(3));
    const optimizer = new SGD(
      layers.flatMap((layer) => layer.parameters()),
      { lr: 0.25 },
    );
    new Sequential(...layers).forward(ones([1], { device })).backward();
    optimizer.step();
    expect(layers[1].weight.item()).toBe(3 - 0.25 * 6);
  });

  test('applies both updates to two parameters on one storage', () => {
    const storage = matrix();
    const parameters = [new Parameter(storage), new Parameter(storage.transpose(0, 1))];
    for (const parameter of parameters) parameter.sum().backward();
    new SGD(parameters, { lr: 1 }).step();
    expectClose(storage, matrix().sub(2));
  });

  test('makes a graph from before the step refuse to run', () => {
    const parameter = new Parameter(matrix());
    backwardOfSquares(parameter);
    const stale = parameter.mul(parameter).sum();
    new SGD([parameter]).step();
    expect(() => stale.backward()).toThrow(/overwritten after the forward pass/);
  });

  test('keeps its parameters and its state through the tidy that made them', () => {
    const { parameter, optimizer } = tidy(() => {
      const parameter = new Parameter(tensor(1, { device }));
      const optimizer = new SGD([parameter], { lr: 0.25, momentum: 1 });
      backwardOfSquares(parameter);
      optimizer.step();
      return { parameter: () => parameter, optimizer };
    });
    optimizer.step();
    expect(parameter().item()).toBe(1 - 0.25 * 2 - 0.25 * 4);
  });

  test.each([
    ['float64', () => matrix().to('float64'), /parameter 1 is float64.*to\('float32'\)/],
    ['expanded', () => ones([1, 3], { device }).expand([2, 3]), /parameter 1 is an expanded view/],
  ])('refuses a parameter that is %s before it updates any', (_kind, make, message) => {
    const parameters = [new Parameter(matrix()), new Parameter(make())];
    for (const parameter of parameters) parameter.grad = matrix();
    expect(() => new AdamW(parameters).step()).toThrow(message);
    expect(parameters[0].toArray()).toEqual(matrix().toArray());
  });

  test('is not kept alive by its parameters', async () => {
    const model = newClassifier().to(device);
    await expectNoLeaks(() => {
      const optimizer = new AdamW(model.parameters());
      train(model, optimizer, 1);
      optimizer.zeroGrad();
    });
  });
});

test.each<[string, (parameter: Tensor) => Optimizer]>([
  ['momentum_buffer', (parameter: Tensor) => new SGD([parameter], { momentum: 0.9 })],
  ['exp_avg', (parameter: Tensor) => new AdamW([parameter])],
  ['exp_avg_sq', (parameter: Tensor) => new AdamW([parameter], { betas: [0.9, 0.9] })],
])('an idle %s decays to zero on the CPU, where subnormal numbers are slow', (name, make) => {
  const parameter = new Parameter(ones([1]));
  const optimizer = make(parameter);
  parameter.grad = ones([1]);
  optimizer.step();
  parameter.grad = zeros([1]);
  for (let step = 0; step < 1000; step++) optimizer.step();
  expect(optimizer.stateDict().get(`state.0.${name}`)?.item()).toBe(0);
});

describeEachGpu("an optimizer's memory", (gpu) => {
  test('is freed at once by zeroGrad and dispose, which leave the parameters', () => {
    const allocated = trackAllocated(gpu);
    const model = newClassifier().to(gpu);
    const weights = allocated();
    const optimizer = new AdamW(model.parameters());
    train(model, optimizer, 1);
    expect(allocated()).toBe(4 * weights);
    optimizer.zeroGrad();
    expect(allocated()).toBe(3 * weights);
    optimizer.dispose();
    expect(allocated()).toBe(weights);
  });
});

describe('a step on a GPU', () => {
  const simulation = useSimulation({ cacheMemory: false });

  test.each(KINDS)('of %s is one kernel for each parameter, and no copy or wait', (_name, make) => {
    const model = newClassifier().cuda();
    const optimizer = make(model.parameters());
    train(model, optimizer, 1);
    const before = simulation().stats();
    optimizer.step();
    expect(simulation().stats()).toEqual({ ...before, launches: before.launches + 4 });
  });

  test.each([0, 3, 7])('changes nothing if allocation %i of its state fails', (after) => {
    const [model, twin] = [newClassifier().cuda(), newClassifier().cuda()];
    const [optimizer, twinOptimizer] = [model, twin].map((each) => new AdamW(each.parameters()));
    backwardOfSquares(...model.parameters(), ...twin.parameters());
    cuda.emptyCache();
    const snapshot = () => [numbersOf(model), numbersOf(optimizer), cuda.memoryAllocated()];
    const before = snapshot();

    const failure = simulation().fail('allocate', { after });
    expect(() => optimizer.step()).toThrow(/Out of memory on cuda:0/);
    failure.dispose();
    expect(snapshot()).toEqual(before);

    optimizer.step();
    twinOptimizer.step();
    expect(numbersOf(model)).toEqual(numbersOf(twin));
  });
});

describe('misuse of an optimizer', () => {
  const one = () => [new Parameter(ones([2]))];

  test.each<[() => unknown, ErrorConstructor, RegExp]>([
    [() => new SGD(one(), { lr: -1 }), RangeError, /lr must be finite and at least 0/],
    [() => new SGD(one(), { lr: NaN }), RangeError, /lr/],
    [() => new SGD(one(), { lr: '0.1' as never }), TypeError, /lr must be a number/],
    [() => new SGD(one(), 0.1 as never), TypeError, /options must be an object/],
    [() => new SGD(one(), { momentum: -0.5 }), RangeError, /momentum/],
    [() => new AdamW(one(), { weight_decay: 0 } as never), TypeError, /Write 'weightDecay'/],
    [() => new AdamW(one(), { betas: [0.9, 1] }), RangeError, /betas\[1\].*below 1/],
    [() => new AdamW(one(), { betas: 0.9 as never }), TypeError, /betas must be a pair/],
    [() => new AdamW(one(), { eps: -1 }), RangeError, /eps/],
    [() => new AdamW([]), RangeError, /no parameters/],
    [() => new AdamW(newClassifier() as never), TypeError, /a Module. Pass model.parameters\(\)/],
    [() => new AdamW(one()[0] as never), TypeError, /expected a list of tensors/],
    [() => new AdamW([one()] as never), TypeError, /each parameter must be a Tensor/],
    [() => new AdamW([one()[0].to('float16')]), TypeError, /result of an operation/],
  ])('is refused at construction (%#)', (construct, type, message) => {
    expect(construct).toThrow(type);
    expect(construct).toThrow(message);
  });

  test('a bad learning rate is refused, and the old one stays', () => {
    const optimizer = new AdamW(one());
    expect(() => (optimizer.lr = Infinity)).toThrow(RangeError);
    expect(optimizer.lr).toBe(0.001);
  });

  test('any use after dispose is a DisposedError, and a second dispose does nothing', () => {
    const optimizer = new SGD(one());
    optimizer.dispose();
    optimizer.dispose();
    expect(() => optimizer.step()).toThrow(DisposedError);
    expect(() => optimizer.zeroGrad()).toThrow(DisposedError);
    expect(() => optimizer.stateDict()).toThrow(DisposedError);
    expect(() => optimizer.loadStateDict(new Map())).toThrow(DisposedError);
  });

  test('a step after the model was disposed names the parameter', () => {
    const model = newClassifier();
    const optimizer = new SGD(model.parameters());
    model.dispose();
    expect(() => optimizer.step()).toThrow(/0\.weight was used after it was disposed/);
  });
});
