/**
 * Tells pointers from 64-bit integers, which PTX declares alike, by what a kernel does with them.
 * It follows values from register to register in any order, and in doubt allows both.
 */
import { addTo } from '../core/lists';

export type WideUse = 'tensor' | 'integer' | 'tensor or integer';

interface Instruction {
  readonly opcode: string;
  /** The result comes first. An address keeps its bracket and loses its offset: `[%rd1`. */
  readonly operands: readonly string[];
}

/** The result of these may be an address whatever their operands. */
const GIVES_ADDRESS = /^(cvta\.|(ld|ldu|atom)\..*[usb]64$)/;
/** These hand a value to code that may follow it: through memory, or to a function. */
const HANDS_ON = /^(cvta|st|atom|call)\b/;
/** These make no sense on an address. `rem` does, to test its alignment. */
const SCALES = /^(mul|div|shl|cvt\.\w+\.f\d+)\./;
const ORDERS = /^setp\.(lt|le|gt|ge|lo|ls|hi|hs)\./;

function parse(statement: string): Instruction {
  const bare = statement.replace(/[{}]|[\w$]+:(?=\s)|@!?[%\w]+/g, ' ').replace(/\[\s+/g, '[');
  const [opcode = '', ...operands] = bare.match(/\[?[%\w$.:]+/g) ?? [];
  return { opcode, operands };
}

const resultOf = ({ operands }: Instruction) => operands[0];

/** Whether the result may still be an address, if `register` is. `mad` scales all but its last. */
function keepsAddress({ opcode, operands }: Instruction, register: string): boolean {
  if (opcode.startsWith('mad.')) return operands[3] === register;
  return !SCALES.test(opcode) && !opcode.startsWith('setp.');
}

export class KernelBody {
  /** The instructions that read each register. Those that follow it are under `[%rd1`. */
  private readonly readers = new Map<string, Instruction[]>();
  private readonly writeCounts = new Map<string, number>();
  private readonly possibleAddresses: ReadonlySet<string>;

  constructor(text: string) {
    const instructions = text.split(';').map(parse);
    for (const instruction of instructions) {
      instruction.operands.forEach((operand, position) => {
        if (position === 0 && !operand.startsWith('[')) {
          this.writeCounts.set(operand, (this.writeCounts.get(operand) ?? 0) + 1);
          return;
        }
        addTo(this.readers, operand, instruction);
      });
    }
    const sources = instructions.filter(({ opcode }) => GIVES_ADDRESS.test(opcode));
    this.possibleAddresses = this.derivedFrom(sources.map(resultOf));
  }

  /** Some compilers declare a parameter as plain bits, and give its type only as they load it. */
  loadsAsFloat(parameter: string): boolean {
    const loads = this.readersOf(`[${parameter}`);
    return loads.length > 0 && loads.every(({ opcode }) => /\.f(32|64)$/.test(opcode));
  }

  useOf(parameter: string): WideUse {
    const loaded = this.readersOf(`[${parameter}`).map(resultOf);
    // A register that is also written elsewhere says nothing certain about the parameter.
    const registers = loaded.filter((register) => this.writeCounts.get(register) === 1);

    if (registers.some((register) => this.isAddress(register))) return 'tensor';
    const carriers = [...this.derivedFrom(loaded, keepsAddress)];
    if (carriers.some((register) => this.mayBeFollowed(register))) return 'tensor or integer';
    return registers.some((register) => this.isCount(register)) ? 'integer' : 'tensor or integer';
  }

  private readersOf(operand: string): readonly Instruction[] {
    return this.readers.get(operand) ?? [];
  }

  /** The registers, and all that are computed from them by instructions that `passesOn` picks. */
  private derivedFrom(
    registers: readonly string[],
    passesOn: (reader: Instruction, register: string) => boolean = () => true,
  ): Set<string> {
    const derived = new Set(registers);
    for (const register of derived) {
      for (const reader of this.readersOf(register)) {
        if (passesOn(reader, register)) derived.add(resultOf(reader));
      }
    }
    return derived;
  }

  private isAddress(register: string): boolean {
    const isConverted = this.readersOf(register).some(({ opcode }) => opcode.startsWith('cvta.'));
    return isConverted || this.readers.has(`[${register}`);
  }

  private mayBeFollowed(register: string): boolean {
    const isHandedOn = this.readersOf(register).some(({ opcode }) => HANDS_ON.test(opcode));
    return isHandedOn || this.readers.has(`[${register}`);
  }

  /** The end of a range is only ever compared too, but with another address. */
  private isCount(register: string): boolean {
    const isNumber = (operand: string) => !this.possibleAddresses.has(operand);
    return this.readersOf(register).some(
      ({ opcode, operands }) =>
        SCALES.test(opcode) || (ORDERS.test(opcode) && operands.slice(1, 3).some(isNumber)),
    );
  }
}
