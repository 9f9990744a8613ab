/** What some systems lack. A test that needs such a thing is skipped there, and never on Linux. */
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';

export const ON_WINDOWS = process.platform === 'win32';
const ON_LINUX = process.platform === 'linux';

/** Windows allows it to administrators and in developer mode. Wine 8 only pretends. */
function canMakeLinks(): boolean {
  const folder = fs.mkdtempSync(path.join(tmpdir(), 'module-device-'));
  try {
    fs.symlinkSync('target', path.join(folder, 'link'));
    return fs.lstatSync(path.join(folder, 'link')).isSymbolicLink();
  } catch {
    return false;
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}

const FEATURES = {
  Linux: () => ON_LINUX,
  Windows: () => ON_WINDOWS,
  /** `sh`, `ulimit`, `mkfifo`, signals, permission bits and /dev. */
  POSIX: () => !ON_WINDOWS,
  'symbolic links': () => !ON_WINDOWS || canMakeLinks(),
  /** On NTFS a file that is made longer takes all of that room. */
  'sparse files': () => !ON_WINDOWS,
};

type Feature = keyof typeof FEATURES;

export function has(feature: Feature): boolean {
  return FEATURES[feature]();
}

export function testWith(feature: Feature): jest.It {
  return has(feature) ? test : test.skip;
}

export function describeWith(feature: Feature): jest.Describe {
  return has(feature) ? describe : describe.skip;
}

/** How a process that kills itself is seen to end. Windows has no signals. */
export const KILLED = ON_WINDOWS
  ? { status: 1, signal: null }
  : { status: null, signal: 'SIGKILL' };

/** The process's open descriptors, of which Windows gives no list. */
export function openDescriptors(): string[] {
  return ON_WINDOWS ? [] : fs.readdirSync('/dev/fd');
}
