/** Where a rank runs, which each tells the others as it joins. */
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';

export interface Location {
  readonly host: string;
  /** The processors that it may use, such as `0-7`. Empty where the system does not say. */
  readonly processors: string;
}

function allowedProcessors(): string {
  try {
    const status = readFileSync('/proc/self/status', 'utf8');
    return /^Cpus_allowed_list:\s*(\S+)/m.exec(status)?.[1] ?? '';
  } catch {
    return '';
  }
}

export function ownLocation(): Location {
  return { host: hostname(), processors: allowedProcessors() };
}
