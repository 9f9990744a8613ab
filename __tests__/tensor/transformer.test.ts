/** What the fixtures of attention, RMS norm and the rotary embedding cannot show. */
import {
  autocast,
  cuda,
  device,
  empty,
  manualSeed,
  ones,
  randn,
  RMSNorm,
  rmsNorm,
  rotaryEmbedding,
  scaledDotProductAttention as attention,
  setNumThreads,
  swiglu,
  tensor,
  tidy,
  type AnyDType,
  type Tensor,
} from 'module-device';
import { addon } from '../../src/native/addon';
import { hostBackend } from '../../src/runtime/backend';
import { backendFor } from '../../src/runtime/devices';
import { expectClose, flatten } from '../support/close';
import { describeEachDevice, useSimulation } from '../support/devices';
import { launchesOf } from '../support/driver';
import { multiprocessors } from '../support/kernels';
import { outputOf } from '../support/programs';

const MIB = 2 ** 20;

const of = (...shape: number[]) => empty(shape);
const as = (dtype: AnyDType, ...shape: number[]) => empty(shape, { dtype });

afterEach(() => jest.restoreAllMocks());

describe('a clear error names', () => {
  const x = of(2, 4, 3, 8);
  const masked = (mask: unknown) => attention(x, x, x, { mask: mask as Tensor });
  const table = of(3, 4);

  test.each<[string, () => unknown, RegExp]>([
    ['a rank', () => attention(of(4, 3, 8), x, x), /query has the shape \[4, 3, 8\].*four dim/],
    ['a batch', () => attention(x, of(1, 4, 3, 8), x), /\[1, 4, 3, 8\] do not match.*same batch/],
    ['a size', () => attention(x, of(2, 4, 3, 7), x), /same last size/],
    ['a length', () => attention(x, x, of(2, 4, 5, 8)), /value may differ only in their last/],
    ['3 key heads', () => attention(x, of(2, 3, 3, 8), of(2, 3, 3, 8)), /4 heads.*multiple of 3/],
    ['8 key heads', () => attention(x, of(2, 8, 3, 8), of(2, 8, 3, 8)), /4 heads.*key's 8/],
    ['no key heads', () => attention(x, of(2, 0, 3, 8), of(2, 0, 3, 8)), /4 heads.*key's 0/],
    ['mixed dtypes', () => attention(x, x, x.to('float16')), /are float32 and float16/],
    ['integers', () => attention(x.to('int32'), x, x), /floating-point tensors, not int32/],
    ["a mask's shape", () => masked(as('bool', 2, 3)), /\[2, 3\] and \[2, 4, 3, 3\].*expands to/],
    ["a mask's rank", () => masked(of(1, 1, 1, 1, 3)), /expands to/],
    ['an integer mask', () => masked(as('int64', 3, 3)), /mask cannot be int64.*to\('bool'\)/],
    ['a float64 mask', () => masked(as('float64', 3, 3)), /float64.*to\('float32'\)/],
    ['a mask that is an array', () => masked([true]), /expected a Tensor, not \[ true \]/],
    ['a mask elsewhere', () => masked(of(3).to('meta')), /meta/],
    ['a mask for options', () => attention(x, x, x, x as never), /options must be an object/],
    ["PyTorch's option", () => attention(x, x, x, { isCausal: true } as never), /'isCausal'/],
    ['a scale', () => attention(x, x, x, { scale: '1' as never }), /scale must be a number/],
    ['an odd size', () => rotaryEmbedding(of(3, 7), table, table), /\[3, 7\].*an even size/],
    ['a vector', () => rotaryEmbedding(of(8), table, table), /\[\.\.\., length, size\]/],
    ['a full-width table', () => rotaryEmbedding(x, table, of(3, 8)), /here \[3, 4\]/],
    ['an integer table', () => rotaryEmbedding(x, as('int32', 3, 4), table), /not int32/],
    ["a weight's size", () => rmsNorm(x, of(3)), /rmsNorm: .*\[3\] do not match/],
    ["a layer's size", () => new RMSNorm(7).forward(x), /RMSNorm: .*\[7\] do not match/],
    ['a scalar', () => rmsNorm(of(), of(1)), /do not match/],
    ["a weight's dtype", () => rmsNorm(x, as('float16', 8)), /are float32 and float16/],
    ['an eps', () => rmsNorm(x, of(8), -1), /eps must be finite and at least 0/],
    ["a gate's shape", () => swiglu(x, of(8)), /swiglu: .*\[8\] do not match.*broadcasts/],
    ["a gate's dtype", () => swiglu(of(8), as('float16', 8)), /are float32 and float16/],
    ['an integer gate', () => swiglu(as('int32', 8), as('int32', 8)), /not int32/],
  ])('%s', (_, action, message) => {
    expect(action).toThrow(message);
  });
});

test('RMSNorm starts with weights of one, and no bias', () => {
  const layer = new RMSNorm(2);
  expect([...layer.stateDict().keys()]).toEqual(['weight']);
  expectClose(layer.forward(tensor([1, 7])), [0.2, 1.4]);
});

test('autocast attends in a half type, and normalises in float32', () => {
  const x = randn([1, 1, 2, 4]);
  const attended = autocast('bfloat16', () => attention(x, x, x));
  const normalized = autocast('bfloat16', () => rmsNorm(attended, ones([4])));
  expect([attended.dtype, normalized.dtype]).toEqual(['bfloat16', 'float32']);
});

describeEachDevice('attention', (target) => {
  test.each([1, 9])('with %d queries passes a NaN on to its own query alone', (queries) => {
    const query = ones([1, 2, queries, 2], { device: target });
    query.slice(1, 0, 1).slice(2, 0, 1).copyFrom(tensor(NaN));
    const key = ones([1, 1, 3, 2], { device: target });
    const expected = Array<number>(4 * queries).fill(1);
    expectClose(attention(query, key, key), expected.fill(NaN, 0, 2));
  });

  test('leaves its heads side by side, so that joining them copies nothing', () => {
    const x = randn([2, 3, 5, 4], { device: target });
    const result = attention(x, x, x);
    expect(result.transpose(1, 2).reshape([2, 5, 12]).view.storage).toBe(result.view.storage);
  });
});

describe.each(addon().instructionSets())('attention with the %s instruction set', (name) => {
  const [[best], threads] = [addon().instructionSets(), addon().threadCount()];
  beforeAll(() => addon().useInstructionSet(name));
  afterAll(() => {
    addon().useInstructionSet(best);
    setNumThreads(threads);
  });

  // The composite takes the first two in several steps.
  test.each([
    [300, 700],
    [700, 300],
    [2, 3000],
  ])('of %d queries to %d keys is that of its composite, on any threads', (queries, keys) => {
    manualSeed(1);
    const [query, key] = [randn([1, 6, queries, 6]), randn([1, 2, keys, 6])];
    const options = { causal: true, mask: randn([queries, keys]).gt(-1) };
    const [alone, shared] = [1, 3].map((count) => {
      setNumThreads(count);
      return attention(query, key, key, options);
    });
    expect(Buffer.from(shared.toBytes()).equals(alone.toBytes())).toBe(true);

    jest.spyOn(hostBackend, 'supports').mockReturnValue(false);
    const [largestError] = flatten(attention(query, key, key, options).sub(alone).abs().max());
    expect(largestError).toBeLessThan(1e-5);
  });
});

test('attention over 8,192 tokens adds under 64 MiB to the process', () => {
  // One head's scores would be 256 MiB.
  const program = `
    const { randn, scaledDotProductAttention } = require('module-device');
    const x = randn([1, 1, 8192, 8]);
    const before = process.resourceUsage().maxRSS;
    scaledDotProductAttention(x, x, x, { causal: true });
    console.log(1024 * (process.resourceUsage().maxRSS - before));`;
  // A process starts with its parent's size as its peak, so a small one goes between.
  const relay = `child_process.execFileSync(process.execPath, ['-e', process.argv[1]], { stdio: 'inherit' })`;
  expect(Number.parseInt(outputOf(['-e', relay, program]))).toBeLessThan(64 * MIB);
});

describe('attention on a dry-run H100', () => {
  const simulation = useSimulation({ card: 'H100', execute: false, cacheMemory: false });
  const heads = (count: number, length: number) =>
    empty([1, count, length, 64], { device: 'cuda', dtype: 'bfloat16' });
  const launches = (query: Tensor, key: Tensor) =>
    launchesOf(simulation(), () => tidy(() => attention(query, key, key, { causal: true })));
  const kernels = (query: Tensor, key: Tensor) => launches(query, key).map(({ kernel }) => kernel);

  test.each([
    ['its kernel', true, 0],
    ['its composite', false, 64 * MIB],
  ])('over 8,192 tokens needs little beyond its operands, with %s', (_, isFused, most) => {
    jest.spyOn(backendFor(device('cuda:0')), 'supports').mockReturnValue(isFused);
    const [query, key] = [heads(9, 8192), heads(3, 8192)];
    cuda.resetPeakMemoryStats();
    using _result = attention(query, key, key, { causal: true });
    expect(cuda.maxMemoryAllocated() - cuda.memoryAllocated()).toBeLessThanOrEqual(most);
  });

  test('takes one launch for a prompt, or for a token after a short one', () => {
    expect(kernels(heads(9, 512), heads(3, 512))).toEqual(['attention']);
    expect(kernels(heads(9, 1), heads(3, 512))).toEqual(['splitAttention']);
  });

  test('splits many keys among all the multiprocessors, if there is memory for that', () => {
    const [query, key] = [heads(32, 1), heads(8, 8192)];
    const [split, join] = launches(query, key);
    expect(split.blocks).toBeGreaterThanOrEqual(multiprocessors());
    expect(join.kernel).toBe('joinAttention');
    using _failure = simulation().fail('allocate', { after: 1 });
    expect(kernels(query, key)).toEqual(['splitAttention']);
  });
});
