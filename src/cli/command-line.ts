/** From the command's arguments to what it prints and its exit code. */
import { parseArgs } from 'node:util';
import { CheckpointError } from '../core/errors';
import { escapeText, showJson } from '../core/text';
import { doctor } from './doctor';
import { inspect } from './inspect';
import { EXIT, packageVersion, type Outcome } from './outcome';

const HELP = `Usage: module-device <command> [--json]

Commands:
  doctor                Report the addon, the CUDA driver, cuBLAS and WebGPU, and test each GPU
  inspect <checkpoint>  List the tensors of a safetensors file, a shard index or a folder

Options:
  --json         Print the result, or the error, as JSON
  -h, --help     Print this text
  -v, --version  Print the package's version

Exit codes:
  0  All is well
  1  The addon does not load, a GPU fails its test, or the checkpoint cannot be read
  2  The arguments are wrong
  3  doctor found no GPU to test; the CPU back end can still be used
`;

const OPTIONS = {
  json: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
  version: { type: 'boolean', short: 'v' },
} as const;

export interface Printout {
  exitCode: number;
  stdout: string;
  stderr: string;
}

class UsageError extends Error {
  readonly code = 'ERR_USAGE';

  constructor(problem: string) {
    super(`${problem}. Run \`module-device --help\`.`);
  }
}

function parse(args: string[]) {
  try {
    return parseArgs({ args, options: OPTIONS, allowPositionals: true });
  } catch (error) {
    // The rest of Node's message is about positional arguments that start with a dash.
    throw new UsageError((error as Error).message.split('. ')[0]);
  }
}

function runCommand(positionals: readonly string[]): Outcome | Promise<Outcome> {
  if (positionals.length === 0) throw new UsageError('Name a command, doctor or inspect');
  const [command, ...operands] = positionals;
  if (command === 'doctor') {
    if (operands.length > 0) throw new UsageError('doctor takes no argument');
    return doctor();
  }
  if (command === 'inspect') {
    if (operands.length !== 1 || operands[0] === '')
      throw new UsageError('inspect takes the path of one checkpoint');
    return inspect(operands[0]);
  }
  throw new UsageError(`There is no command '${command}', only doctor and inspect`);
}

function version(): Outcome {
  const text = packageVersion();
  return { exitCode: EXIT.ok, report: { version: text }, text };
}

function printed(exitCode: number, text: string): Printout {
  return { exitCode, stdout: `${text.trimEnd()}\n`, stderr: '' };
}

export async function runCommandLine(args: string[]): Promise<Printout> {
  // Known before parsing, so that a mistake in the arguments comes as JSON too.
  const json = args.includes('--json');
  try {
    const { values, positionals } = parse(args);
    if (values.help) return printed(EXIT.ok, HELP);
    const { exitCode, report, text } = values.version ? version() : await runCommand(positionals);
    return printed(exitCode, json ? showJson(report) : text);
  } catch (error) {
    // Anything else is a fault of ours, and its stack is what a bug report needs.
    if (!(error instanceof UsageError || error instanceof CheckpointError)) throw error;
    const { code, message } = error;
    const exitCode = error instanceof UsageError ? EXIT.usage : EXIT.failed;
    if (json) return printed(exitCode, showJson({ error: { code, message } }));
    return { exitCode, stdout: '', stderr: `module-device: ${escapeText(message)}\n` };
  }
}
