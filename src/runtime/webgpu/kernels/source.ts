/**
 * Puts a shader together from the files in `shaders`. They are WGSL with two additions. A line
 * `#include "file"` stands for that file, the first time that it appears, and `$name` for a word
 * that the launch chooses. Before them go the declarations that follow from the launch's operands.
 */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { DTYPES } from '../../../core/dtype';
import { PACKAGE_FOLDER } from '../../../native/binaries';
import type { ShaderSource, WordKind } from '../compute';

export const SHADER_FOLDER = join(PACKAGE_FOLDER, 'shaders');

/** How a shader reaches an operand. One that is not a tensor comes with the parameters. */
export type Access = 'number' | 'read' | 'write' | 'atomic';

export interface OperandKind {
  readonly name: string;
  readonly access: Access;
  readonly isFloat32: boolean;
}

/** All that decides a shader's text. */
export interface Variant {
  readonly file: string;
  readonly words: Readonly<Record<string, string>>;
  readonly operands: readonly OperandKind[];
  readonly scalarNames: readonly string[];
  readonly groupSize: number;
}

function expand(file: string, words: Variant['words'], included: Set<string>): string {
  if (included.has(file)) return '';
  included.add(file);
  return readFileSync(join(SHADER_FOLDER, file), 'utf8')
    .replace(/\$(\w+)/g, (_, name: string) => words[name])
    .replace(/^#include "(.+)"/gm, (_, other: string) => expand(other, words, included));
}

/** A name as the shaders spell it. */
export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

function readStatement({ name, access }: OperandKind, slot: number): string {
  if (access === 'number') return `return parameters.operands[${slot}].number[index % 2];`;
  return `return load_${snakeCase(name)}(index);`;
}

function writeStatement({ name, access }: OperandKind): string {
  const suffix = snakeCase(name);
  if (access === 'write') return `store_${suffix}(index, bits);`;
  if (access === 'atomic') return `and_${suffix}(index, ~mask); or_${suffix}(index, bits & mask);`;
  return '';
}

/** Shaders name operands by constants, so a compiler reduces each switch to its one case. */
function accessors(operands: readonly OperandKind[]): string {
  const cases = (statement: typeof readStatement) =>
    operands.map((operand, slot) => `case ${slot}u: { ${statement(operand, slot)} }`).join('\n');
  const maskOf = (holds: (operand: OperandKind) => boolean) =>
    operands.reduce((mask, operand, slot) => mask | (Number(holds(operand)) << slot), 0);
  return `
const FLOAT32_OPERANDS = ${maskOf(({ isFloat32 }) => isFloat32)}u;
const TENSOR_OPERANDS = ${maskOf(({ access }) => access !== 'number')}u;

fn read_word(operand: u32, index: u32) -> u32 {
  switch operand { ${cases(readStatement)} default: { return 0; } }
}

fn write_word(operand: u32, index: u32, bits: u32, mask: u32) {
  switch operand { ${cases(writeStatement)} default: {} }
}`;
}

function enumeration(names: readonly string[]): string[] {
  return names.map((name, number) => `const ${snakeCase(name).toUpperCase()} = ${number}u;`);
}

export function sourceOf({ file, words, operands, scalarNames, groupSize }: Variant): ShaderSource {
  // A struct may not be empty.
  const members = scalarNames.length > 0 ? scalarNames.map(snakeCase) : ['none'];
  const code = [
    `const GROUP_SIZE = ${groupSize}u;`,
    ...enumeration(DTYPES),
    ...enumeration(operands.map(({ name }) => name)),
    `struct Scalars { ${members.map((name) => `${name}: u32`).join(', ')} }`,
    accessors(operands),
    expand(`${file}.wgsl`, words, new Set()),
  ].join('\n');

  const bindings: Record<string, WordKind> = {};
  for (const { name, access } of operands) {
    if (access !== 'number') bindings[snakeCase(name)] = access === 'atomic' ? 'atomic' : 'plain';
  }
  return { operands: bindings, code, checksIndices: code.includes('reportBadIndex(') };
}
