/** Reads what a kernel takes from its PTX. The driver never checks a launch against that. */
import { showList } from '../core/checks';
import { KernelBody, type WideUse } from './custom-kernel-body';

export interface KernelParameter {
  /** As PTX spells it, such as `u32` or `f64`. nvcc declares signed integers as unsigned too. */
  readonly type: string;
  readonly bits: number;
  /** PTX declares a pointer as a 64-bit integer. One whose use does not tell may be either. */
  readonly takes: 'float' | WideUse;
}

export interface KernelSignature {
  readonly parameters: readonly KernelParameter[];
  /** From `__launch_bounds__`. */
  readonly mostThreads: number;
}

const CALLER = 'cuda.loadKernel';

/** Comments, pragmas, source positions and strings. */
const ASIDES = /\/\/[^\n]*|\/\*[\s\S]*?\*\/|\.pragma[^;]*;|\.loc\s[^\n]*|"[^"\n]*"/g;
const ENTRY = /\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{/g;
const SCALAR = /^\.param\s+\.([usb](?:8|16|32|64)|f32|f64)\b([^[]*?)([\w$]+)$/;

function readParameter(declaration: string, body: KernelBody): KernelParameter {
  const match = SCALAR.exec(declaration);
  if (!match) {
    throw new TypeError(
      `${CALLER}: the parameter \`${declaration}\` is not a pointer, an integer, a float or a ` +
        'double. Pass the fields of a structure one by one, and a half as a float.',
    );
  }
  const [, type, attributes, name] = match;
  const bits = Number(type.slice(1));
  if (type.startsWith('f') || body.loadsAsFloat(name)) return { type, bits, takes: 'float' };
  if (bits < 64) return { type, bits, takes: 'integer' };
  return {
    type,
    bits,
    takes: attributes.includes('.ptr') ? 'tensor' : body.useOf(name),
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
  const text = ptx.replace(ASIDES, ' ');
  const entries = [...text.matchAll(ENTRY)];
  if (entries.length === 0) return undefined;

  const entry = entries.find((found) => found[1] === name);
  if (!entry) {
    throw new TypeError(
      `${CALLER}: the PTX has no kernel '${name}', only ${showList(entries.map((e) => e[1]))}. ` +
        'Use one of those, or declare the kernel extern "C" so that it keeps its name.',
    );
  }

  const body = new KernelBody(restOfBlock(text, entry.index + entry[0].length));
  const declarations = (entry.at(2) ?? '').split(',').map((part) => part.trim());
  const bounds = /\.maxntid\s+(\d+(?:\s*,\s*\d+)*)/.exec(entry[3])?.[1].split(',') ?? [Infinity];
  return {
    parameters: declarations.filter(Boolean).map((declared) => readParameter(declared, body)),
    mostThreads: bounds.map(Number).reduce((product, size) => product * size),
  };
}
