/** Amounts of memory, read from and written for people. */
import { show } from './checks';

/** A number of bytes, or a string such as `'512MiB'` or `'1.5 GB'` (GB is 10^9). */
export type Size = number | string;

export const MIB = 2 ** 20;

const PREFIXES = ['', 'k', 'm', 'g', 't'];
const BINARY_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

function bytesInText(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i?)b|b)?$/.exec(text.trim().toLowerCase());
  if (!match) return undefined;
  const [, amount, prefix, binary] = match;
  const unit = (binary ? 1024 : 1000) ** PREFIXES.indexOf(prefix || '');
  // Rounding, because 8.2 * 1e6 is just under 8,200,000.
  return Math.round(Number(amount) * unit);
}

export function parseSize(caller: string, size: unknown): number {
  const bytes = typeof size === 'string' ? bytesInText(size) : size;
  if (typeof bytes === 'number' && bytes >= 0 && bytes <= Number.MAX_SAFE_INTEGER) {
    return Math.floor(bytes);
  }
  throw new TypeError(
    `${caller}: ${show(size)} is not a size. ` +
      `Use a number of bytes, or a string such as '512MiB' or '1.5 GB'.`,
  );
}

export function showBytes(bytes: number): string {
  let amount = bytes;
  let unit = 0;
  while (amount >= 1024 && unit < BINARY_UNITS.length - 1) {
    amount /= 1024;
    unit++;
  }
  return `${Number(amount.toFixed(2))} ${BINARY_UNITS[unit]}`;
}
