/** Runs programs in a process of their own, against the package as `npm test` has built it. */
import { spawnSync } from 'node:child_process';
import path from 'node:path';

export const ROOT = path.join(__dirname, '..', '..');

export function runNode(args: readonly string[], env: NodeJS.ProcessEnv = {}) {
  const { status, signal, stdout, stderr, error } = spawnSync(process.execPath, args, {
    cwd: ROOT,
    env: { ...process.env, ...env },
    encoding: 'utf8',
    timeout: 110_000,
  });
  if (error && signal === null) throw error;
  return { status, signal, stdout, stderr };
}

/** What a program prints. It must end well. */
export function outputOf(args: readonly string[], env?: NodeJS.ProcessEnv): string {
  const { status, signal, stdout, stderr } = runNode(args, env);
  if (status !== 0) throw new Error(`The program ended with ${status ?? signal}:\n${stderr}`);
  return stdout;
}

/** `name` is a path under examples/, without its ending. */
export function runExample(name: string, ...args: string[]): string {
  return outputOf([path.join('out', 'examples', `${name}.js`), ...args]);
}
