/**
 * Completes a shader with its bindings, and the functions through which it reaches its operands.
 * WebGPU refuses writable bindings that overlap, so operands that do share one range. A range too
 * large for one binding is bound in parts.
 */
import type { ShaderSource, WordKind } from './compute';
import { MAX_OPERANDS, WORD_BYTES } from './protocol';

export interface Layout {
  /** For each operand, the range that it lies in. Ranges are numbered in order of first use. */
  readonly rangeOf: readonly number[];
  /** For each range, how many bindings it takes. */
  readonly partCounts: readonly number[];
  /** The size of all but the last part of a range. It is a power of two. */
  readonly partBytes: number;
}

/** Where each operand starts in its range, in words. They lead the parameters. */
const STARTS = `operandStarts: array<vec4u, ${MAX_OPERANDS / 4}>,`;

class Range {
  constructor(
    private readonly isAtomic: boolean,
    private readonly firstBinding: number,
    private readonly partCount: number,
    private readonly partBytes: number,
  ) {}

  declarations(): string[] {
    const word = this.isAtomic ? 'atomic<u32>' : 'u32';
    return this.bindings().map(
      (binding) =>
        `@group(0) @binding(${binding}) var<storage, read_write> bound${binding}: array<${word}>;`,
    );
  }

  /** A statement that applies `use` to word `at`, in whichever part that is. */
  access(use: (word: string) => string): string {
    if (this.partCount === 1) return use(`bound${this.firstBinding}[at]`);
    const length = this.partBytes / WORD_BYTES;
    const cases = this.bindings().map((binding, part) => {
      const label = part === 0 ? 'default' : `case ${part}u`;
      return `${label}: { ${use(`bound${binding}[at % ${length}u]`)} }`;
    });
    return `switch at / ${length}u { ${cases.join(' ')} }`;
  }

  load(word: string): string {
    return this.isAtomic ? `atomicLoad(&${word})` : word;
  }

  store(word: string): string {
    return this.isAtomic ? `atomicStore(&${word}, bits);` : `${word} = bits;`;
  }

  private bindings(): number[] {
    return Array.from({ length: this.partCount }, (_, part) => this.firstBinding + part);
  }
}

function accessors(name: string, position: number, kind: WordKind, range: Range): string[] {
  const start = `parameters.operandStarts[${position >> 2}][${position & 3}]`;
  const define = (signature: string, ...body: string[]) =>
    [`fn ${signature} {`, `let at = ${start} + i;`, ...body].join('\n  ') + '\n}';

  const plain = [
    define(
      `load_${name}(i: u32) -> u32`,
      'var bits: u32;',
      range.access((word) => `bits = ${range.load(word)};`),
      'return bits;',
    ),
    define(
      `store_${name}(i: u32, bits: u32)`,
      range.access((word) => range.store(word)),
    ),
  ];
  if (kind === 'plain') return plain;

  const update = (builtin: string) => range.access((word) => `${builtin}(&${word}, bits);`);
  const exchange = (word: string) =>
    `exchanged = atomicCompareExchangeWeak(&${word}, expected, bits).exchanged;`;
  return [
    ...plain,
    define(`and_${name}(i: u32, bits: u32)`, update('atomicAnd')),
    define(`or_${name}(i: u32, bits: u32)`, update('atomicOr')),
    define(
      `exchange_${name}(i: u32, expected: u32, bits: u32) -> bool`,
      'var exchanged: bool;',
      range.access(exchange),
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
function plainLayout(operandCount: number): Layout {
  const rangeOf = Array.from({ length: operandCount }, (_, position) => position);
  return { rangeOf, partCounts: rangeOf.map(() => 1), partBytes: 0 };
}

export function link(
  { operands, code, checksIndices }: ShaderSource,
  layout = plainLayout(Object.keys(operands).length),
): string {
  const kinds = Object.values(operands);
  let nextBinding = 0;
  const ranges = layout.partCounts.map((partCount, number) => {
    const sharers = kinds.filter((_, position) => layout.rangeOf[position] === number);
    const firstBinding = nextBinding;
    nextBinding += partCount;
    return new Range(sharers.includes('atomic'), firstBinding, partCount, layout.partBytes);
  });

  return [
    code.replace(/struct\s+Parameters\s*\{/, `$&\n  ${STARTS}`),
    '@group(1) @binding(0) var<uniform> parameters: Parameters;',
    ...ranges.flatMap((range) => range.declarations()),
    ...Object.keys(operands).flatMap((name, position) =>
      accessors(name, position, kinds[position], ranges[layout.rangeOf[position]]),
    ),
    ...(checksIndices ? [badIndexReporter(nextBinding)] : []),
  ].join('\n');
}
