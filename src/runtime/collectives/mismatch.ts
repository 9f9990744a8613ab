/**
 * How a rank describes its call to the others, and the error when they differ. A description is the
 * call on one line, and then a line for each tensor if it has many.
 */
import { showText } from '../../core/text';
import { DistributedError } from './error';

/** An exit counts as a `close`, so that a program need not call that. */
export const LEAVING = 'left the group';

const FAILING = 'failed in ';

/** What a rank says in place of its call when that threw, so that no other waits for it. */
export function describeFailure(operation: string, error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return `${FAILING}${operation} (${showText(text)})`;
}

export function describeCall(call: string, tensors: readonly string[] = []): string {
  return [`called ${call}`, ...tensors].join('\n');
}

/** Two descriptions, each cut down to its call and the first line in which they differ. */
function contrast(one: string, other: string): string[] {
  const both = [one.split('\n'), other.split('\n')];
  if (both[0][0] !== both[1][0]) return both.map(([call]) => call);
  let line = 1;
  while (both[0][line] === both[1][line]) line++;
  return both.map((lines) => `${lines[0]} with ${lines.at(line) ?? 'no more tensors'}`);
}

/** `descriptions` has one for each rank, not all the same. Every rank makes the same error. */
export function mismatchError(operation: string, descriptions: string[]): DistributedError {
  const leaver = descriptions.indexOf(LEAVING);
  const failed = descriptions.findIndex((each) => each.startsWith(FAILING));
  const first = leaver >= 0 ? leaver : Math.max(failed, 0);
  const second = descriptions.findIndex((each) => each !== descriptions[first]);
  const [one, other] = contrast(descriptions[first], descriptions[second]);
  const facts = `rank ${first} ${one}, but rank ${second} ${other}.`;

  if (leaver >= 0) {
    const advice = `It threw, exited or called close() early: see the output of rank ${leaver}.`;
    return new DistributedError(operation, 'left', `${facts} ${advice} The job ends.`);
  }
  const advice =
    failed >= 0
      ? 'Nothing was changed on any rank.'
      : 'Every rank must make the same calls in the same order, with the same shapes and dtypes.';
  return new DistributedError(operation, 'mismatch', `${facts} ${advice}`);
}
