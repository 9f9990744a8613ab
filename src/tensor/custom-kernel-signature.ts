/** Reads what a kernel takes from its PTX. The driver never checks a launch against that. */
import { showList } from '../core/checks';

export interface KernelParameter {
  /** As PTX spells it, such as `u32` or `f64`. nvcc declares signed integers as unsigned too. */
  readonly type: string;
  readonly bits: number;
  /** PTX declares a pointer as a 64-bit integer. One whose use does not tell may be either. */
  readonly takes: 'tensor' | 'integer' | 'float' | 'tensor or integer';
}

export interface KernelSignature {
  readonly parameters: readonly KernelParameter[];
  /** From `__launch_bounds__`. */
  readonly mostThreads: number;
}

const CALLER = 'cuda.loadKernel';

const COMMENT_OR_STRING = /\/\/[^\n]*|\/\*[\s\S]*?\*\/|"[^"\n]*"/g;
const ENTRY = /\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{/g;
const SCALAR = /^\.param\s+\.([usb](?:8|16|32|64)|f32|f64)\b([^[]*?)([\w$]+)$/;

/** Instructions that make no sense on an address. */
const ARITHMETIC = /^(mul|div|rem|shl|cvt\.\w+\.f\d+|setp\.(lt|le|gt|ge|lo|ls|hi|hs))\./;

interface Instruction {
  readonly opcode: string;
  /** The result comes first. An address keeps its bracket and loses its offset: `[%rd1`. */
  readonly operands: readonly string[];
}

function instructionsOf(body: string): Instruction[] {
  return body.split(';').map((statement) => {
    const bare = statement.replace(/[{}]|[\w$]+:(?=\s)|@!?[%\w]+/g, ' ').replace(/\[\s+/g, '[');
    const [opcode = '', ...operands] = bare.match(/\[?[%\w$.:]+/g) ?? [];
    return { opcode, operands };
  });
}

function useOfWideInteger(name: string, body: readonly Instruction[]): KernelParameter['takes'] {
  const loads = body.filter(({ operands }) => operands[1] === `[${name}`);
  // A register that is also written elsewhere says nothing certain about the parameter.
  const registers = loads
    .map(({ operands }) => operands[0])
    .filter((register) => body.filter(({ operands }) => operands[0] === register).length === 1);

  let takes: KernelParameter['takes'] = 'tensor or integer';
  for (const register of registers) {
    for (const { opcode, operands } of body) {
      const reads = operands.includes(register, 1);
      if (operands.includes(`[${register}`) || (reads && opcode.startsWith('cvta.')))
        return 'tensor';
      if (reads && ARITHMETIC.test(opcode)) takes = 'integer';
    }
  }
  return takes;
}

function readParameter(declaration: string, body: readonly Instruction[]): KernelParameter {
  const match = SCALAR.exec(declaration);
  if (!match) {
    throw new TypeError(
      `${CALLER}: the parameter \`${declaration}\` is not a pointer, an integer, a float or a ` +
        'double. Pass the fields of a structure one by one, and a half as a float.',
    );
  }
  const [, type, attributes, name] = match;
  const bits = Number(type.slice(1));
  if (type.startsWith('f')) return { type, bits, takes: 'float' };
  if (bits < 64) return { type, bits, takes: 'integer' };
  return {
    type,
    bits,
    takes: attributes.includes('.ptr') ? 'tensor' : useOfWideInteger(name, body),
  };
}

/** The text from `start` to the brace that closes the block it is in. */
function restOfBlock(text: string, start: number): string {
  let end = start;
  for (let depth = 1; depth > 0 && end < text.length; end++) {
    if (text[end] === '{') depth++;
    else if (text[end] === '}') depth--;
  }
  return text.slice(start, end);
}

/** The signature, or `undefined` if the text has no kernel at all and so is hardly PTX. */
export function readSignature(ptx: string, name: string): KernelSignature | undefined {
  const text = ptx.replace(COMMENT_OR_STRING, ' ');
  const entries = [...text.matchAll(ENTRY)];
  if (entries.length === 0) return undefined;

  const entry = entries.find((found) => found[1] === name);
  if (!entry) {
    throw new TypeError(
      `${CALLER}: the PTX has no kernel '${name}', only ${showList(entries.map((e) => e[1]))}. ` +
        'Use one of those, or declare the kernel extern "C" so that it keeps its name.',
    );
  }

  const body = instructionsOf(restOfBlock(text, entry.index + entry[0].length));
  const declarations = (entry.at(2) ?? '').split(',').map((part) => part.trim());
  const bounds = /\.maxntid\s+(\d+(?:\s*,\s*\d+)*)/.exec(entry[3])?.[1].split(',') ?? [Infinity];
  return {
    parameters: declarations.filter(Boolean).map((declared) => readParameter(declared, body)),
    mostThreads: bounds.map(Number).reduce((product, size) => product * size),
  };
}
