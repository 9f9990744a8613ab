/**
 * Completes a shader with its bindings, and the functions through which it reaches its operands.
 * WebGPU refuses writable bindings that overlap, so operands that do share one range. A range too
 * large for one binding is bound in parts.
 */
import type { ElementType, ShaderSource } from './compute';
import { MAX_OPERANDS } from './protocol';

export interface Layout {
  /** For each operand, the range that it lies in. Ranges are numbered in order of first use. */
  readonly rangeOf: readonly number[];
  /** For each range, how many bindings it takes. */
  readonly partCounts: readonly number[];
  /** The size of all but the last part of a range. It is a power of two. */
  readonly partBytes: number;
}

export const WORDS_OF_TYPE: Readonly<Record<ElementType, number>> = {
  u32: 1,
  i32: 1,
  f32: 1,
  atomic: 1,
  vec2u: 2,
  vec4u: 4,
  vec4f: 4,
};

/** Where each operand starts in its range, in its own elements. They lead the parameters. */
const STARTS = `operandStarts: array<vec4u, ${MAX_OPERANDS / 4}>,`;

const valueTypeOf = (type: ElementType) => (type === 'atomic' ? 'u32' : type);

/** Operands of different types share their range as single words. */
function sharedType(types: readonly ElementType[]): ElementType {
  if (types.every((type) => type === types[0])) return types[0];
  return types.includes('atomic') ? 'atomic' : 'u32';
}

class Range {
  constructor(
    readonly type: ElementType,
    private readonly firstBinding: number,
    private readonly partCount: number,
    private readonly partBytes: number,
  ) {}

  declarations(): string[] {
    const element = this.type === 'atomic' ? 'atomic<u32>' : this.type;
    return this.bindings().map(
      (binding) =>
        `@group(0) @binding(${binding}) var<storage, read_write> bound${binding}: array<${element}>;`,
    );
  }

  /** A statement that applies `use` to the element at `index`, in whichever part that is. */
  access(index: string, use: (element: string) => string): string {
    if (this.partCount === 1) return use(`bound${this.firstBinding}[${index}]`);
    const length = this.partBytes / (4 * WORDS_OF_TYPE[this.type]);
    const cases = this.bindings().map((binding, part) => {
      const label = part === 0 ? 'default' : `case ${part}u`;
      return `${label}: { ${use(`bound${binding}[(${index}) % ${length}u]`)} }`;
    });
    return `switch (${index}) / ${length}u { ${cases.join(' ')} }`;
  }

  read(index: string, into: string): string {
    const load = (element: string) =>
      this.type === 'atomic' ? `atomicLoad(&${element})` : element;
    return this.access(index, (element) => `${into} = ${load(element)};`);
  }

  write(index: string, value: string): string {
    return this.access(index, (element) =>
      this.type === 'atomic' ? `atomicStore(&${element}, ${value});` : `${element} = ${value};`,
    );
  }

  private bindings(): number[] {
    return Array.from({ length: this.partCount }, (_, part) => this.firstBinding + part);
  }
}

function accessors(name: string, position: number, type: ElementType, range: Range): string[] {
  const start = `parameters.operandStarts[${position >> 2}][${position & 3}]`;
  const define = (signature: string, ...body: string[]) =>
    [`fn ${signature} {`, `let at = ${start} + i;`, ...body].join('\n  ') + '\n}';

  // An element wider than the range's is reached a word at a time.
  const count = WORDS_OF_TYPE[type] / WORDS_OF_TYPE[range.type];
  const wordType = count === 1 ? valueTypeOf(range.type) : `vec${count}u`;
  const words = Array.from({ length: count }, (_, word) =>
    count === 1 ? ['at', 'bits'] : [`at * ${count}u + ${word}u`, `bits[${word}]`],
  );

  const value = valueTypeOf(type);
  const plain = [
    define(
      `load_${name}(i: u32) -> ${value}`,
      `var bits: ${wordType};`,
      ...words.map(([index, bits]) => range.read(index, bits)),
      `return bitcast<${value}>(bits);`,
    ),
    define(
      `store_${name}(i: u32, value: ${value})`,
      `let bits = bitcast<${wordType}>(value);`,
      ...words.map(([index, bits]) => range.write(index, bits)),
    ),
  ];
  if (type !== 'atomic') return plain;

  const update = (builtin: string) => range.access('at', (word) => `${builtin}(&${word}, bits);`);
  const exchange = (word: string) =>
    `exchanged = atomicCompareExchangeWeak(&${word}, expected, value).exchanged;`;
  return [
    ...plain,
    define(`and_${name}(i: u32, bits: u32)`, update('atomicAnd')),
    define(`or_${name}(i: u32, bits: u32)`, update('atomicOr')),
    define(
      `exchange_${name}(i: u32, expected: u32, value: u32) -> bool`,
      'var exchanged: bool;',
      range.access('at', exchange),
      'return exchanged;',
    ),
  ];
}

/** The first thread to raise the flag fills in the record. */
function badIndexReporter(binding: number): string {
  return /* wgsl */ `
struct BadIndexRecord {
  raised: atomic<u32>,
  size: u32,
  index: vec2u,
}

@group(0) @binding(${binding}) var<storage, read_write> badIndexRecord: BadIndexRecord;

fn reportBadIndex(index: vec2u, size: u32) {
  if atomicExchange(&badIndexRecord.raised, 1u) == 0u {
    badIndexRecord.size = size;
    badIndexRecord.index = index;
  }
}`;
}

/** Each operand in a range of its own, of one part. */
export function plainLayout(operandCount: number): Layout {
  const rangeOf = Array.from({ length: operandCount }, (_, position) => position);
  return { rangeOf, partCounts: rangeOf.map(() => 1), partBytes: 0 };
}

export function link(
  { operands, code, checksIndices }: ShaderSource,
  layout = plainLayout(Object.keys(operands).length),
): string {
  const types = Object.values(operands);
  let nextBinding = 0;
  const ranges = layout.partCounts.map((partCount, number) => {
    const type = sharedType(types.filter((_, position) => layout.rangeOf[position] === number));
    nextBinding += partCount;
    return new Range(type, nextBinding - partCount, partCount, layout.partBytes);
  });

  return [
    code.replace(/struct\s+Parameters\s*\{/, `$&\n  ${STARTS}`),
    '@group(1) @binding(0) var<uniform> parameters: Parameters;',
    ...ranges.flatMap((range) => range.declarations()),
    ...Object.keys(operands).flatMap((name, position) =>
      accessors(name, position, types[position], ranges[layout.rangeOf[position]]),
    ),
    ...(checksIndices ? [badIndexReporter(nextBinding)] : []),
  ].join('\n');
}
